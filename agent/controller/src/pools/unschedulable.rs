//! Looks for pods that fit on no node.
//!
//! The controller watches no pods, and cannot tell which pool an unscheduled one is meant for. So
//! any such pod in the cluster counts for every pool.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ListParams};
use plimsoll_cluster::{self as cluster, ApiFailureLog};
use plimsoll_core::decide::pool::UnschedulablePods;
use tokio::time::Instant;

/// How many unscheduled pods are read. A batch queue can hold many thousands.
const MAX_PODS_READ: u32 = 50;
/// The wait after a list is this many times as long as the list took. An API server that answers
/// from etcd, as Kubernetes 1.30 does, reads every pod of the cluster for it.
const WAIT_FACTOR: u32 = 50;
const MAX_WAIT: Duration = Duration::from_mins(10);

/// What is assumed when the pods cannot be listed. It delays rises, and allows no eviction that
/// counts on a new node.
const UNKNOWN: UnschedulablePods = UnschedulablePods {
    are_recent: true,
    are_stuck: true,
};

/// Lists the unscheduled pods as often as the API server can afford.
#[derive(Default)]
pub(super) struct UnschedulablePoller {
    last_result: UnschedulablePods,
    next_list: Option<Instant>,
    failure_log: ApiFailureLog,
}

impl UnschedulablePoller {
    /// Runs `list` if that is due, and returns the latest result.
    pub(super) async fn poll(
        &mut self,
        list: impl Future<Output = Result<UnschedulablePods>>,
    ) -> UnschedulablePods {
        let started = Instant::now();
        if self.next_list.is_some_and(|next| started < next) {
            return self.last_result;
        }

        let result = cluster::with_timeout(list).await;
        self.last_result = result.as_ref().copied().unwrap_or(UNKNOWN);
        self.failure_log
            .report("list the Pending pods", result.map(drop));

        let wait = (started.elapsed() * WAIT_FACTOR).min(MAX_WAIT);
        self.next_list = Some(Instant::now() + wait);
        self.last_result
    }
}

pub(super) async fn list(client: &Client) -> Result<UnschedulablePods> {
    let unscheduled = ListParams::default()
        .fields("spec.nodeName=,status.phase=Pending")
        .limit(MAX_PODS_READ);
    let pods = Api::<api::Pod>::all(client.clone());

    let now = Timestamp::now();
    let mut found = UnschedulablePods::default();
    for pod in pods.list(&unscheduled).await? {
        if let Some(since) = unschedulable_since(&pod) {
            found.add(now.duration_since(since));
        }
    }
    Ok(found)
}

/// Returns `None` for a pod that the scheduler has not tried yet, as one behind a scheduling gate.
fn unschedulable_since(pod: &api::Pod) -> Option<Timestamp> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let condition = conditions.find(|condition| {
        condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable")
    })?;
    Some(condition.last_transition_time.as_ref()?.0)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_list_is_repeated_seldom_and_a_failed_one_counts_as_pending_pods() {
        let mut poller = UnschedulablePoller::default();
        let none = UnschedulablePods::default();
        let slow_list = async {
            sleep(Duration::from_secs(2)).await;
            Ok(none)
        };
        let failing_list = async || bail!("refused");

        assert_eq!(poller.poll(slow_list).await, none);

        sleep(Duration::from_secs(99)).await;
        assert_eq!(poller.poll(failing_list()).await, none);

        sleep(Duration::from_secs(1)).await;
        assert_eq!(poller.poll(failing_list()).await, UNKNOWN);
    }
}
