//! Looks for Cluster Autoscaler, and publishes the finding for the agents and the commands.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::{sync::watch, time::sleep};
use tracing::info;

use super::PASS;
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::{AUTOSCALER_NAMESPACE, Mirror, mirror};
use plimsoll_core::model::{Moment, names::objects};
use plimsoll_runtime::clock;

/// The autoscaler deletes its ConfigMap whenever it stops. A restart must not change every node's
/// taints and size, so it counts as gone only after this time.
const GONE_AFTER: Duration = Duration::from_mins(10);
/// How often a ConfigMap outside kube-system is checked.
const RECHECK: Duration = Duration::from_mins(5);
/// How many of that namespace's service accounts one check asks about.
const MAX_ACCOUNTS: usize = 50;

pub(crate) struct AutoscalerDetector {
    client: Client,
    own_maps: Api<ConfigMap>,
    /// The namespace of each status ConfigMap.
    status_maps: Mirror<String>,
    published: Mirror<bool>,
    /// The last check of the namespaces other than kube-system.
    checked: Option<Check>,
    last_seen: Moment,
}

struct Check {
    namespaces: BTreeSet<String>,
    at: Moment,
    found: bool,
}

impl AutoscalerDetector {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        let all_maps = Api::<ConfigMap>::all(client.clone());
        let own_maps = Api::namespaced(client.clone(), namespace);
        let status = cluster::named(objects::AUTOSCALER_STATUS);
        let finding = cluster::named(objects::AUTOSCALER);
        Self {
            client: client.clone(),
            status_maps: mirror(all_maps, status, |map| map.namespace()),
            published: mirror(own_maps.clone(), finding, cluster::published_autoscaler),
            own_maps,
            checked: None,
            last_seen: clock::now(),
        }
    }

    pub(crate) async fn run(mut self, leading: watch::Receiver<bool>) {
        let mut failure_log = FailureLog::default();
        loop {
            sleep(PASS).await;
            if *leading.borrow() {
                failure_log
                    .run("publish whether Cluster Autoscaler runs", self.pass())
                    .await;
            } else {
                // A new leader waits the whole time before it says that the autoscaler is gone.
                self.last_seen = clock::now();
            }
        }
    }

    async fn pass(&mut self) -> Result<()> {
        let Some(published) = self.published.borrow().clone() else {
            return Ok(());
        };
        let Some(status_maps) = self.status_maps.borrow().clone() else {
            return Ok(());
        };
        let published = published.into_values().next();

        let is_seen = self.is_seen(status_maps.into_values().collect()).await?;
        if is_seen {
            self.last_seen = clock::now();
        }

        let runs = finding(is_seen, published, clock::now().since(self.last_seen));
        if published != Some(runs) {
            let patch = cluster::autoscaler_patch(runs);
            cluster::merge(&self.own_maps, objects::AUTOSCALER, &patch).await?;
            info!(
                "Cluster Autoscaler {}",
                if runs { "runs" } else { "does not run" }
            );
        }
        Ok(())
    }

    /// Whether the ConfigMap in any of these namespaces is really the autoscaler's.
    async fn is_seen(&mut self, namespaces: BTreeSet<String>) -> Result<bool> {
        if namespaces.contains(AUTOSCALER_NAMESPACE) {
            return Ok(true);
        }
        if let Some(check) = &self.checked
            && check.namespaces == namespaces
            && clock::now().since(check.at) < RECHECK
        {
            return Ok(check.found);
        }

        let mut found = false;
        for namespace in &namespaces {
            found = found || self.has_pod_that_updates_nodes(namespace).await?;
        }
        self.checked = Some(Check {
            namespaces,
            at: clock::now(),
            found,
        });
        Ok(found)
    }

    /// Any tenant can create a ConfigMap of that name, and must not change how nodes are governed.
    /// The autoscaler needs the right to update Nodes, which no tenant has.
    async fn has_pod_that_updates_nodes(&self, namespace: &str) -> Result<bool> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let mut accounts = BTreeSet::new();
        let note_account =
            |pod: Pod| accounts.extend(pod.spec.and_then(|it| it.service_account_name));
        cluster::each_object(&pods, ListParams::default(), note_account).await?;

        let reviews = Api::<SubjectAccessReview>::all(self.client.clone());
        for account in accounts.iter().take(MAX_ACCOUNTS) {
            let update_nodes = ResourceAttributes {
                resource: Some("nodes".into()),
                verb: Some("update".into()),
                ..ResourceAttributes::default()
            };
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                resource_attributes: Some(update_nodes),
                ..SubjectAccessReviewSpec::default()
            };
            let review = SubjectAccessReview {
                spec,
                ..SubjectAccessReview::default()
            };
            let review = reviews.create(&PostParams::default(), &review).await?;
            if review.status.is_some_and(|status| status.allowed) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn finding(is_seen: bool, published: Option<bool>, unseen_for: Duration) -> bool {
    is_seen || (published == Some(true) && unseen_for < GONE_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_autoscaler_counts_at_once_and_is_gone_only_after_a_while() {
        assert!(finding(true, Some(false), Duration::ZERO));
        assert!(finding(false, Some(true), GONE_AFTER / 2));
        assert!(!finding(false, Some(true), GONE_AFTER));
        assert!(!finding(false, None, Duration::ZERO));
    }
}
