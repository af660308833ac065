//! Workloads' histories from Prometheus, for agents that have not seen them.
//!
//! However many nodes ask, each workload is fetched seldom, and one at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hyper::StatusCode;
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use super::PASS;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::prometheus::Prometheus;
use plimsoll_core::{
    decide::{HistorySlot, Series},
    model::{Moment, Workload},
};
use plimsoll_runtime::clock;
use plimsoll_runtime::serve::http;
use plimsoll_runtime::serve::http::Response;

/// How long a history is handed out before it is fetched again.
const FRESH: Duration = Duration::from_secs(6 * 3600);
/// Prometheus gets this long after a failure.
const BACK_OFF: Duration = Duration::from_secs(60);
/// Each takes about 18 KiB.
const MAX_KEPT: usize = 2000;
const MAX_WAITING: usize = 500;

#[derive(Default)]
struct Shelf {
    kept: BTreeMap<Workload, (Moment, Arc<Series>)>,
    waiting: VecDeque<Workload>,
}

impl Shelf {
    /// Absent until it has been fetched.
    fn ask(&mut self, workload: Workload, now: Moment) -> Option<Arc<Series>> {
        let fresh = self
            .kept
            .get(&workload)
            .filter(|(at, _)| now.since(*at) < FRESH);
        if fresh.is_none() && self.waiting.len() < MAX_WAITING && !self.waiting.contains(&workload)
        {
            self.waiting.push_back(workload);
        }
        fresh.map(|(_, series)| series.clone())
    }

    /// A workload that failed leaves the queue too, so that it cannot block the others.
    fn put(&mut self, workload: Workload, series: Option<Series>, now: Moment) {
        self.waiting.retain(|each| *each != workload);
        self.kept
            .extend(series.map(|series| (workload, (now, series.into()))));
        if self.kept.len() > MAX_KEPT {
            let oldest = self
                .kept
                .iter()
                .min_by_key(|(_, kept)| kept.0)
                .map(|each| each.0.clone());
            self.kept
                .retain(|workload, _| Some(workload) != oldest.as_ref());
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Archive(watch::Sender<Shelf>);

impl Archive {
    /// The history of `NAMESPACE/KIND/NAME`, or `null` while it is being fetched.
    pub(crate) fn page(&self, workload: &str) -> Response {
        let workload = match workload.parse() {
            Ok(workload) => workload,
            Err(problem) => return http::text(StatusCode::BAD_REQUEST, problem),
        };
        let mut found = None;
        self.0
            .send_modify(|shelf| found = shelf.ask(workload, clock::now()));
        http::json(&found.as_deref())
    }

    pub(crate) async fn run(self, prometheus: Prometheus) {
        let mut failure_log = FailureLog::default();
        loop {
            sleep(PASS).await;
            let Some(workload) = self.0.borrow().waiting.front().cloned() else {
                continue;
            };
            let fetched = prometheus
                .history(
                    &workload,
                    HistorySlot(HistorySlot::of(Timestamp::now()).0 - 1),
                )
                .await;
            let series = failure_log.report("fetch a workload's history", fetched);
            let pause = if series.is_some() {
                Duration::ZERO
            } else {
                BACK_OFF
            };
            self.0
                .send_modify(|shelf| shelf.put(workload, series, clock::now()));
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_thousand_nodes_cost_one_fetch_for_each_workload() {
        let (mut shelf, mut fetches, mut answers) = (Shelf::default(), 0, 0);
        for node in 0..5000 {
            let now = Moment(Duration::from_secs(node));
            for name in [0, node % 40] {
                answers += usize::from(
                    shelf
                        .ask(format!("a/Job/{name}").parse().unwrap(), now)
                        .is_some(),
                );
            }
            if let Some(workload) = shelf.waiting.front().cloned() {
                fetches += 1;
                shelf.put(workload, Some(Series::default()), now);
            }
        }
        assert_eq!((fetches, answers), (40, 10_000 - 41));
        assert!(
            shelf
                .ask("a/Job/0".parse().unwrap(), Moment(FRESH))
                .is_none()
        );
    }

    #[test]
    fn the_queue_and_the_shelf_are_bounded() {
        let mut shelf = Shelf::default();
        for n in 0..MAX_KEPT + 10 {
            shelf.ask(format!("a/Job/{n}").parse().unwrap(), Moment::default());
            shelf.put(
                format!("b/Job/{n}").parse().unwrap(),
                Some(Series::default()),
                Moment::default(),
            );
        }
        assert_eq!(
            (shelf.waiting.len(), shelf.kept.len()),
            (MAX_WAITING, MAX_KEPT)
        );
    }
}
