//! Asks the controller for the history of workloads that this node has not seen.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use kube::Client;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::with_timeout;
use plimsoll_cluster::{PageTokens, ProtectedPage, pod_pattern};
use plimsoll_core::report::AgentReport;
use plimsoll_core::{
    decide::{Input, Series},
    model::{Workload, names::objects::CONTROLLER},
};

/// A node asks for a workload no more often than this.
const PACE: Duration = Duration::from_secs(30);
/// An idle controller needs a moment to fetch a history, and the next try may reach its other replica.
const TRIES: usize = 3;
const FETCH_TIME: Duration = Duration::from_secs(5);
/// After an answer, even an empty one, that workload is left alone for this long.
const ANSWERED: Duration = Duration::from_secs(6 * 3600);

pub(crate) async fn run(
    client: Client,
    namespace: String,
    reports: watch::Receiver<Arc<AgentReport>>,
    inputs: mpsc::Sender<Input>,
) {
    let (mut failure_log, mut due) = (FailureLog::default(), BTreeMap::<Workload, Instant>::new());
    let service = format!("/api/v1/namespaces/{namespace}/services/{CONTROLLER}");
    let mut tokens = PageTokens::new(&client, &namespace, ProtectedPage::History);
    loop {
        sleep(PACE).await;
        let report = reports.borrow().clone();
        let unknown = report
            .status
            .unknown_workloads
            .iter()
            .filter(|each| pod_pattern(each).is_some());
        let now = Instant::now();
        due = unknown
            .map(|each| (each.clone(), due.get(each).copied().unwrap_or(now)))
            .collect();
        let ripe = due.iter_mut().filter(|(_, at)| **at <= now);
        let Some((workload, at)) = ripe.min_by_key(|(_, at)| **at) else {
            continue;
        };
        *at = Instant::now();
        let page = format!("{service}:metrics/proxy/history/{workload}");
        for _ in 0..TRIES {
            let reply = fetch(&client, &mut tokens, &page).await;
            match failure_log.report("get a workload's history from the controller", reply) {
                Some(Some(series)) => {
                    *at += ANSWERED;
                    let _ = inputs.send(Input::History(workload.clone(), series)).await;
                    break;
                }
                Some(None) => sleep(FETCH_TIME).await,
                None => break,
            }
        }
    }
}

/// Absent while the controller is still asking Prometheus.
async fn fetch(client: &Client, tokens: &mut PageTokens, page: &str) -> Result<Option<Series>> {
    let token = with_timeout(tokens.get()).await?;
    cluster::get_page_with_token(client, page, Some(&token)).await
}
