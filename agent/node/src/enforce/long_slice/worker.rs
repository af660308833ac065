//! The thread that keeps the long slice on best-effort pods' threads.
//!
//! A pod can have thousands of threads, and reading a thread's cgroup waits for a lock that all
//! cgroups share. The control thread must wait for neither.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::Receiver,
    },
};

use anyhow::Result;
use plimsoll_runtime::FailureLog;

use super::{SlicePlan, sched_attr::ThreadId, threads};
use crate::{cgroup::Hierarchy, sense::UnslicedThreads};

/// What the control thread tells the worker, which sleeps between messages.
pub(super) enum SliceMessage {
    NewPlan(SlicePlan),
    /// The kernel has reported more threads.
    NewReports,
}

/// The state of the thread.
pub(super) struct SliceWorker {
    hierarchy: Hierarchy,
    reports: UnslicedThreads,
    plan: SlicePlan,
    failure_count: Arc<AtomicU64>,
    failure_log: FailureLog,
}

impl SliceWorker {
    pub(super) fn new(
        hierarchy: Hierarchy,
        reports: UnslicedThreads,
        failure_count: Arc<AtomicU64>,
    ) -> Self {
        Self {
            hierarchy,
            reports,
            plan: SlicePlan::new(),
            failure_count,
            failure_log: FailureLog::default(),
        }
    }

    /// Handles messages until their sender is dropped. The threads then keep what they have.
    pub(super) fn run(mut self, inbox: &Receiver<SliceMessage>) -> UnslicedThreads {
        while let Ok(first) = inbox.recv() {
            // Messages pile up during a long walk, and only the latest plan matters.
            let mut latest_plan = None;
            for message in iter::once(first).chain(inbox.try_iter()) {
                match message {
                    SliceMessage::NewPlan(plan) => latest_plan = Some(plan),
                    SliceMessage::NewReports => {}
                }
            }

            if let Some(plan) = latest_plan {
                self.adopt(plan);
            }
            self.handle_reports();
        }

        self.adopt(SlicePlan::new());
        self.reports
    }

    fn wants_reports(&self) -> bool {
        self.plan.values().any(|pod| pod.wants_slice)
    }

    /// Walks the threads of each pod that is new, or whose wish has changed.
    fn adopt(&mut self, plan: SlicePlan) {
        let previous = std::mem::replace(&mut self.plan, plan);
        let mut result = self.reports.set_wanted(self.wants_reports());

        for (id, pod) in &self.plan {
            if previous.get(id) == Some(pod) {
                continue;
            }

            // A new pod that wants no slice may have one from an agent that was killed.
            result = result.and(if pod.wants_slice {
                threads::give_to_pod(&self.hierarchy, &pod.cgroup)
            } else {
                threads::withdraw(&self.hierarchy, &pod.cgroup)
            });
        }
        self.record(result);
    }

    fn handle_reports(&mut self) {
        let mut result = Ok(());
        for report in self.reports.take() {
            if let Some(pod) = self.plan.get(&report.pod)
                && pod.wants_slice
            {
                let thread = ThreadId(report.thread_id);
                result = result.and(threads::give(thread, &pod.cgroup));
            }
        }
        self.record(result);
    }

    fn record(&mut self, result: Result<()>) {
        if result.is_err() {
            self.failure_count.fetch_add(1, Relaxed);
            self.failure_log.report("set a time slice", result);
        }
    }
}
