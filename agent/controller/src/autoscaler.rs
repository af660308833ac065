//! Detects Cluster Autoscaler, and publishes in a ConfigMap whether it runs.
//!
//! The agents and the commands read that answer, since it decides whether nodes are amplified and
//! which taint keys they get. The autoscaler is recognised by the status ConfigMap that it keeps.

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
use plimsoll_cluster::{self as cluster, AUTOSCALER_NAMESPACE, ApiFailureLog, ReflectorCache};
use plimsoll_core::model::{Moment, names::objects};
use plimsoll_runtime::clock;
use tokio::{sync::watch, time::sleep};
use tracing::info;

use crate::POLL_INTERVAL;

/// How long the autoscaler must be absent to count as gone. It deletes its ConfigMap whenever it
/// stops, and a restart must not change every node's taints and size.
const GRACE_PERIOD: Duration = Duration::from_mins(10);
/// How long the result of an [`AccessCheck`] is reused.
const ACCESS_CHECK_TTL: Duration = Duration::from_mins(5);
/// The most service accounts of one namespace that a check asks about.
const MAX_SERVICE_ACCOUNTS: usize = 50;

/// The task that detects Cluster Autoscaler.
pub(crate) struct AutoscalerDetector {
    client: Client,
    /// The ConfigMaps of Plimsoll's own namespace, where the answer goes.
    own_config_maps: Api<ConfigMap>,
    /// The namespace of each ConfigMap that is named like the autoscaler's.
    status_namespaces: ReflectorCache<String>,
    published_answer: ReflectorCache<bool>,
    last_access_check: Option<AccessCheck>,
    last_seen_at: Moment,
}

/// The result of checking whether a status ConfigMap outside kube-system is the autoscaler's.
///
/// Any tenant can create a ConfigMap of that name, and must not thereby change how nodes are
/// governed. The real autoscaler needs the right to update Nodes, which no tenant has.
struct AccessCheck {
    namespaces: BTreeSet<String>,
    checked_at: Moment,
    /// Whether a pod in one of the namespaces has that right.
    can_update_nodes: bool,
}

impl AutoscalerDetector {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        let status_namespaces = cluster::reflect(
            Api::<ConfigMap>::all(client.clone()),
            cluster::watch_by_name(objects::AUTOSCALER_STATUS),
            |config_map| config_map.namespace(),
        );

        let own_config_maps = Api::namespaced(client.clone(), namespace);
        let published_answer = cluster::reflect(
            own_config_maps.clone(),
            cluster::watch_by_name(objects::AUTOSCALER),
            cluster::published_autoscaler,
        );

        Self {
            client: client.clone(),
            own_config_maps,
            status_namespaces,
            published_answer,
            last_access_check: None,
            last_seen_at: clock::now(),
        }
    }

    pub(crate) async fn run(mut self, is_leader: watch::Receiver<bool>) {
        let mut failure_log = ApiFailureLog::default();
        loop {
            sleep(POLL_INTERVAL).await;

            if *is_leader.borrow() {
                failure_log
                    .run("publish whether Cluster Autoscaler runs", self.reconcile())
                    .await;
            } else {
                // A new leader waits a whole grace period before it declares the autoscaler gone.
                self.last_seen_at = clock::now();
            }
        }
    }

    /// Corrects the published answer. Does nothing until both watches have their first list.
    async fn reconcile(&mut self) -> Result<()> {
        let Some(published_answer) = self.published_answer.borrow().clone() else {
            return Ok(());
        };
        let Some(status_namespaces) = self.status_namespaces.borrow().clone() else {
            return Ok(());
        };
        let published = published_answer.into_values().next();
        let namespaces = status_namespaces.into_values().collect();

        let is_seen = self.is_in_any_of(namespaces).await?;
        if is_seen {
            self.last_seen_at = clock::now();
        }

        let unseen_for = clock::now().since(self.last_seen_at);
        let runs = counts_as_running(is_seen, published, unseen_for);
        if published != Some(runs) {
            let patch = cluster::autoscaler_patch(runs);
            cluster::merge_patch(&self.own_config_maps, objects::AUTOSCALER, &patch).await?;

            let state = if runs { "runs" } else { "does not run" };
            info!("Cluster Autoscaler {state}");
        }
        Ok(())
    }

    /// Whether the status ConfigMap in any of these namespaces is really the autoscaler's.
    async fn is_in_any_of(&mut self, namespaces: BTreeSet<String>) -> Result<bool> {
        if namespaces.contains(AUTOSCALER_NAMESPACE) {
            return Ok(true);
        }
        if let Some(check) = &self.last_access_check
            && check.namespaces == namespaces
            && clock::now().since(check.checked_at) < ACCESS_CHECK_TTL
        {
            return Ok(check.can_update_nodes);
        }

        let can_update_nodes = self.can_any_pod_update_nodes(&namespaces).await?;
        self.last_access_check = Some(AccessCheck {
            namespaces,
            checked_at: clock::now(),
            can_update_nodes,
        });
        Ok(can_update_nodes)
    }

    async fn can_any_pod_update_nodes(&self, namespaces: &BTreeSet<String>) -> Result<bool> {
        for namespace in namespaces {
            let accounts = self.service_accounts_in_use(namespace).await?;

            for account in accounts.iter().take(MAX_SERVICE_ACCOUNTS) {
                if self.can_update_nodes(namespace, account).await? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn service_accounts_in_use(&self, namespace: &str) -> Result<BTreeSet<String>> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);

        let mut accounts = BTreeSet::new();
        let add_account = |pod: Pod| {
            if let Some(account) = pod.spec.and_then(|spec| spec.service_account_name) {
                accounts.insert(account);
            }
        };
        cluster::for_each_object(&pods, ListParams::default(), add_account).await?;
        Ok(accounts)
    }

    async fn can_update_nodes(&self, namespace: &str, account: &str) -> Result<bool> {
        let update_nodes = ResourceAttributes {
            resource: Some("nodes".into()),
            verb: Some("update".into()),
            ..ResourceAttributes::default()
        };
        let request = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                resource_attributes: Some(update_nodes),
                ..SubjectAccessReviewSpec::default()
            },
            ..SubjectAccessReview::default()
        };

        let reviews = Api::<SubjectAccessReview>::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &request).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

/// Whether to publish that the autoscaler runs, given the answer that is `published` so far.
fn counts_as_running(is_seen: bool, published: Option<bool>, unseen_for: Duration) -> bool {
    let may_be_restarting = published == Some(true) && unseen_for < GRACE_PERIOD;
    is_seen || may_be_restarting
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEN: bool = true;
    const UNSEEN: bool = false;
    const RAN: Option<bool> = Some(true);
    const DID_NOT_RUN: Option<bool> = Some(false);

    #[test]
    fn the_autoscaler_counts_at_once_and_is_gone_only_after_the_grace_period() {
        assert!(counts_as_running(SEEN, DID_NOT_RUN, Duration::ZERO));
        assert!(counts_as_running(UNSEEN, RAN, GRACE_PERIOD / 2));
        assert!(!counts_as_running(UNSEEN, RAN, GRACE_PERIOD));
        assert!(!counts_as_running(UNSEEN, None, Duration::ZERO));
    }
}
