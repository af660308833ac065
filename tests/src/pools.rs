//! The methods of [`Cluster`] that set up an `OvercommitPolicy`, and the history of its pool.
//!
//! A pool needs a day of history and then hours for its ratio to rise. A test stores such a history
//! itself, while no controller runs.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{Cluster, NAMESPACE};

const NEW_NODE_RATIOS: &str = "plimsoll.dev/new-node-ratios";
const SECONDS_PER_DAY: i64 = 86_400;

impl Cluster {
    /// Applies an `OvercommitPolicy` named `test` with this spec.
    pub fn overcommit(&self, spec: &Value) -> Result<()> {
        self.apply_policy("plimsoll.dev/v1alpha1", "OvercommitPolicy", spec)
    }

    /// Stores two days in which the pool of that policy used 30% of its requests, at a CPU ratio of 2.
    pub fn store_pool_history(&self) -> Result<()> {
        let now = Timestamp::now();
        let today = now.as_second() / SECONDS_PER_DAY;
        let load_factors = json!({"wholePool": 0.3, "busiestNodes": 0.3});
        let day = json!({"samples": 288, "peak": {"cpu": load_factors, "memory": load_factors}});

        let record = json!({
            "state": {"ratio": {
                "cpu": {"value": 2, "limit": "maxRatio"},
                "memory": {"value": 1, "limit": "maxRatio"},
            }},
            "history": {
                "days": {(today - 2).to_string(): day, (today - 1).to_string(): day},
                "firstSample": now - SignedDuration::from_hours(48),
                "lastSample": now,
            },
        });
        let pools = json!({"records": {"OvercommitPolicy test": record}});
        self.patch(
            &format!("configmap plimsoll-pool-history -n {NAMESPACE}"),
            &json!({"data": {"version": "1", "pools": pools.to_string()}}),
        )
    }

    /// Returns the table by which admission amplifies new nodes. It is empty if there is none.
    pub fn new_node_table(&self) -> Result<String> {
        let namespace = self.get(&format!("namespace {NAMESPACE}"))?;
        let table = namespace["metadata"]["annotations"][NEW_NODE_RATIOS].as_str();
        Ok(table.unwrap_or_default().to_owned())
    }

    /// Removes all that a controller has stored and published about pools.
    pub(crate) fn forget_pools(&self) -> Result<()> {
        self.patch(
            &format!("configmap plimsoll-pools plimsoll-pool-history -n {NAMESPACE}"),
            &json!({"data": null}),
        )?;
        self.run(&format!(
            "annotate namespace {NAMESPACE} {NEW_NODE_RATIOS}-"
        ))?;
        Ok(())
    }
}
