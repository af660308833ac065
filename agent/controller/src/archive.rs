//! Serves workloads' usage histories from Prometheus to agents that have not seen those workloads.
//!
//! An agent predicts a pod's peak from its workload's history. A request is answered from a cache,
//! and a miss only queues a fetch. So however many nodes ask, each workload is fetched seldom, and
//! one at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hyper::StatusCode;
use jiff::Timestamp;
use plimsoll_cluster::{ApiFailureLog, prometheus::Prometheus};
use plimsoll_core::{
    decide::{HistorySlot, Series},
    model::{Moment, Workload},
};
use plimsoll_runtime::{
    clock,
    serve::http::{self, Response},
};
use tokio::time::sleep;

use crate::POLL_INTERVAL;

/// How long a history is served before it is fetched again.
const CACHE_TTL: Duration = Duration::from_hours(6);
/// The wait after Prometheus has failed.
const FAILURE_BACKOFF: Duration = Duration::from_secs(60);
/// The most histories in the cache. Each takes about 18 KiB.
const MAX_CACHED: usize = 2000;
const MAX_QUEUED: usize = 500;

/// A handle to the histories, which the HTTP page and the task that fetches them share.
#[derive(Clone, Default)]
pub(crate) struct HistoryArchive {
    cache: Arc<Mutex<HistoryCache>>,
}

impl HistoryArchive {
    /// Answers with the history of `NAMESPACE/KIND/NAME`, or with `null` while it is being fetched.
    pub(crate) fn page(&self, workload: &str) -> Response {
        let workload = match workload.parse() {
            Ok(workload) => workload,
            Err(problem) => return http::text(StatusCode::BAD_REQUEST, problem),
        };

        let series = self.lock().get_or_enqueue(workload, clock::now());
        http::json(&series.as_deref())
    }

    /// Fetches the queued workloads, one in each poll interval.
    pub(crate) async fn run(self, prometheus: Prometheus) {
        let mut failure_log = ApiFailureLog::default();
        loop {
            sleep(POLL_INTERVAL).await;
            let Some(workload) = self.lock().next_to_fetch() else {
                continue;
            };

            let current_slot = HistorySlot::of(Timestamp::now());
            let last_complete_slot = HistorySlot(current_slot.0 - 1);
            let fetched = prometheus.history(&workload, last_complete_slot).await;

            if let Some(series) = failure_log.report("fetch a workload's history", fetched) {
                self.lock().insert(workload, series, clock::now());
            } else {
                // The workload leaves the queue all the same, so that it cannot block the others.
                self.lock().dequeue(&workload);
                sleep(FAILURE_BACKOFF).await;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HistoryCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The histories that have been fetched, and the queue of those to fetch. Both are bounded.
#[derive(Default)]
struct HistoryCache {
    histories: BTreeMap<Workload, CachedHistory>,
    queue: VecDeque<Workload>,
}

struct CachedHistory {
    fetched_at: Moment,
    series: Arc<Series>,
}

impl HistoryCache {
    /// Returns the history if it is cached and fresh, and otherwise queues a fetch.
    fn get_or_enqueue(&mut self, workload: Workload, now: Moment) -> Option<Arc<Series>> {
        if let Some(cached) = self.histories.get(&workload)
            && now.since(cached.fetched_at) < CACHE_TTL
        {
            return Some(cached.series.clone());
        }

        if self.queue.len() < MAX_QUEUED && !self.queue.contains(&workload) {
            self.queue.push_back(workload);
        }
        None
    }

    /// Returns the head of the queue. It stays there during the fetch, so it is not queued twice.
    fn next_to_fetch(&self) -> Option<Workload> {
        self.queue.front().cloned()
    }

    fn dequeue(&mut self, workload: &Workload) {
        self.queue.retain(|queued| queued != workload);
    }

    fn insert(&mut self, workload: Workload, series: Series, now: Moment) {
        self.dequeue(&workload);

        let cached = CachedHistory {
            fetched_at: now,
            series: Arc::new(series),
        };
        self.histories.insert(workload, cached);

        if self.histories.len() > MAX_CACHED {
            self.remove_oldest();
        }
    }

    fn remove_oldest(&mut self) {
        let oldest = self
            .histories
            .iter()
            .min_by_key(|(_, cached)| cached.fetched_at)
            .map(|(workload, _)| workload.clone());

        if let Some(oldest) = oldest {
            self.histories.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(namespace: &str, number: usize) -> Workload {
        format!("{namespace}/Job/{number}").parse().unwrap()
    }

    #[test]
    fn five_thousand_nodes_cost_one_fetch_for_each_workload() {
        const NODES: usize = 5000;
        const WORKLOADS: usize = 40;
        let mut cache = HistoryCache::default();
        let mut fetches = 0;
        let mut misses = 0;

        // Each second, one node asks for the workload that all nodes have, and for one more.
        for node in 0..NODES {
            let now = Moment(Duration::from_secs(node as u64));
            for number in [0, node % WORKLOADS] {
                if cache.get_or_enqueue(job("a", number), now).is_none() {
                    misses += 1;
                }
            }
            if let Some(workload) = cache.next_to_fetch() {
                fetches += 1;
                cache.insert(workload, Series::default(), now);
            }
        }

        assert_eq!(fetches, WORKLOADS);
        // The first node asks for the same workload twice.
        assert_eq!(misses, WORKLOADS + 1);

        let expired = cache.get_or_enqueue(job("a", 0), Moment(CACHE_TTL));
        assert!(expired.is_none());
    }

    #[test]
    fn the_queue_and_the_cache_are_bounded() {
        let mut cache = HistoryCache::default();
        let now = Moment::default();

        for number in 0..MAX_CACHED + 10 {
            cache.get_or_enqueue(job("a", number), now);
            cache.insert(job("b", number), Series::default(), now);
        }

        assert_eq!(cache.queue.len(), MAX_QUEUED);
        assert_eq!(cache.histories.len(), MAX_CACHED);
    }
}
