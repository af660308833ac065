//! The install-time choices about a cluster's tenants and its other software.

use std::str::FromStr;

use clap::Parser;
use k8s_openapi::api::core::v1 as api;

use super::{Pod, TaintKeys};

#[derive(clap::Parser, Clone, Debug, Default, PartialEq)]
#[group(id = "site")]
#[command(about = None, long_about = None)]
pub(crate) struct Site {
    /// Put every taint's key under Cluster Autoscaler's status-taint prefix
    #[arg(long)]
    autoscaler_taints: bool,
    /// A workload that also amplifies or throttles, so that its nodes are only observed
    #[arg(long = "other-agent", value_name = "NAMESPACE/NAME")]
    other_agents: Vec<WorkloadName>,
    /// A workload that only looks like such an agent
    #[arg(long = "not-other-agent", value_name = "NAMESPACE/NAME")]
    not_other_agents: Vec<WorkloadName>,
    /// A namespace whose pods may exempt themselves from eviction with system_cores [default: any]
    #[arg(long = "system-cores-namespace", value_name = "NAMESPACE")]
    pub system_cores_namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct WorkloadName(String, String);

impl FromStr for WorkloadName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self(namespace.into(), name.into()))
            }
            _ => Err("write it like volcano-system/volcano-agent"),
        }
    }
}

impl Site {
    /// What the chart gave one of these agents, for commands that must agree with them.
    pub fn of<'a>(agents: impl IntoIterator<Item = &'a api::Pod>) -> Self {
        let newest = agents.into_iter().max_by_key(|pod| &pod.metadata.creation_timestamp);
        let args = newest.and_then(|pod| pod.spec.as_ref()?.containers.first()?.args.as_ref());
        let own = args.into_iter().flatten().filter(|arg| Self::try_parse_from(["", arg]).is_ok());
        Self::try_parse_from([""].into_iter().chain(own.map(String::as_str))).unwrap_or_default()
    }

    pub fn taint_keys(&self) -> TaintKeys {
        if self.autoscaler_taints { TaintKeys::Autoscaler } else { TaintKeys::Usual }
    }

    /// The pod, with what it says of itself corrected by these choices.
    pub fn judge(&self, mut pod: Pod) -> Pod {
        let is_among = |names: &[WorkloadName]| {
            names.iter().any(|it| it.0 == pod.namespace && it.1 == pod.workload.name)
        };
        pod.set_other_agent(
            (pod.is_other_agent() || is_among(&self.other_agents))
                && !is_among(&self.not_other_agents),
        );
        let listed = &self.system_cores_namespaces;
        if pod.claims_to_be_critical() && !listed.is_empty() && !listed.contains(&pod.namespace) {
            pod.critical = false;
        }
        pod
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Workload;

    fn site(args: &[&str]) -> Site {
        let args = [&["agent", "--listen=0.0.0.0:1", "--dry-run"], args].concat();
        let pod =
            json!({"metadata": {}, "spec": {"containers": [{"name": "agent", "args": args}]}});
        Site::of([&serde_json::from_value(pod).unwrap()])
    }

    fn pod(namespace: &str) -> Pod {
        let workload = Workload { name: "agent".into(), ..Workload::default() };
        Pod { namespace: namespace.into(), workload, critical: true, ..Pod::default() }
    }

    #[test]
    fn another_agent_can_be_named_or_cleared() {
        let site = site(&["--other-agent=a/agent", "--not-other-agent=b/agent"]);
        let mut found = pod("b");
        found.set_other_agent(true);
        assert_eq!(
            [pod("a"), found, pod("c")].map(|pod| site.judge(pod).is_other_agent()),
            [true, false, false]
        );
    }

    #[test]
    fn system_cores_counts_only_in_the_listed_namespaces_and_a_priority_class_anywhere() {
        let listed = site(&["--system-cores-namespace=a", "--system-cores-namespace=b"]);
        let by_class = Pod { priority: 2_000_001_000, ..pod("c") };
        assert_eq!(
            [pod("b"), pod("c"), by_class].map(|pod| listed.judge(pod).critical),
            [true, false, true]
        );
        assert!(site(&[]).judge(pod("c")).critical);
    }
}
