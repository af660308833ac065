//! The long time slice of best-effort threads, which lets online threads preempt them.
//!
//! From Linux 6.12, a thread that wakes takes the CPU at once from one with a longer slice, also
//! across cgroups. With equal slices it waits until the other's ends, at a timer tick. So best-effort
//! threads get a slice a little longer than the kernel's default.
//!
//! A pod's threads are walked once, when the agent first sees the pod. Children inherit the slice.
//! The kernel programs report any other thread as soon as it runs, such as that of a new container or
//! of an `exec` session.

mod sched_attr;
mod threads;
mod worker;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use plimsoll_common::CgroupId;
use plimsoll_core::decide::LongSliceSupport;

use self::{
    sched_attr::{SchedAttr, ThreadId},
    worker::{SliceMessage, SliceWorker},
};
use crate::{
    cgroup::{Cgroup, KubepodsTree},
    sense::UnslicedThreads,
};

/// The inode number of the initial PID namespace, which the kernel calls `PROC_PID_INIT_INO`.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Every best-effort pod, by the ID of its cgroup.
pub(super) type SlicePlan = BTreeMap<CgroupId, PlannedPod>;

/// A best-effort pod, and whether its threads should have the long slice.
#[derive(Clone, PartialEq)]
pub(super) struct PlannedPod {
    pub(super) cgroup: Cgroup,
    pub(super) wants_slice: bool,
}

/// The worker thread, while it runs.
struct RunningWorker {
    messages: mpsc::Sender<SliceMessage>,
    /// The thread gives the kernel's reports back when it ends.
    thread: JoinHandle<UnslicedThreads>,
}

impl RunningWorker {
    fn send(&self, message: SliceMessage) -> Result<()> {
        let sent = self.messages.send(message);
        sent.ok().context("its thread has ended")
    }
}

/// The Enforcer's handle on the long slice.
#[derive(Default)]
pub(super) struct LongSlice {
    /// The kernel's reports, if the slice is supported and the worker does not have them.
    reports: Option<UnslicedThreads>,
    worker: Option<RunningWorker>,
    sent_plan: SlicePlan,
    /// The kernel's count of reports, as of when the worker was last woken for them.
    seen_report_count: u64,
    failure_count: Arc<AtomicU64>,
}

impl LongSlice {
    /// Finds out whether threads can get the slice here, and if so keeps the `reports` for that.
    pub(super) fn enable(&mut self, reports: Option<UnslicedThreads>) -> LongSliceSupport {
        if !kernel_keeps_slice() {
            LongSliceSupport::OldKernel
        } else if !is_in_host_pid_namespace() {
            LongSliceSupport::NoHostPid
        } else if reports.is_none() {
            LongSliceSupport::NoEbpf
        } else {
            self.reports = reports;
            LongSliceSupport::Supported
        }
    }

    pub(super) fn failure_count(&self) -> u64 {
        self.failure_count.load(Relaxed)
    }

    /// Has the worker follow `plan`, without waiting for it. Does nothing unless the slice is
    /// supported.
    pub(super) fn follow(&mut self, plan: SlicePlan, tree: &KubepodsTree) -> Result<()> {
        if plan == self.sent_plan {
            return Ok(());
        }
        if let Some(reports) = self.reports.take() {
            self.start_worker(reports, tree)?;
        }

        if let Some(worker) = &self.worker {
            self.sent_plan.clone_from(&plan);
            worker.send(SliceMessage::NewPlan(plan))?;
        }
        Ok(())
    }

    /// Wakes the worker if the kernel's count of reported threads has changed.
    pub(super) fn on_report_count(&mut self, count: u64) -> Result<()> {
        if count != self.seen_report_count
            && let Some(worker) = &self.worker
        {
            self.seen_report_count = count;
            worker.send(SliceMessage::NewReports)?;
        }
        Ok(())
    }

    /// Takes the slice from all best-effort threads, whichever agent gave it.
    pub(super) fn withdraw(&mut self, tree: &KubepodsTree) -> Result<()> {
        if let Some(worker) = self.worker.take() {
            drop(worker.messages);
            self.reports = worker.thread.join().ok();
            self.sent_plan.clear();
        }
        threads::withdraw(&tree.mounts.cpu, &tree.best_effort)
    }

    fn start_worker(&mut self, reports: UnslicedThreads, tree: &KubepodsTree) -> Result<()> {
        let (messages, inbox) = mpsc::channel();
        let worker = SliceWorker::new(tree.mounts.cpu.clone(), reports, self.failure_count.clone());

        let thread = thread::Builder::new()
            .name("slice".into())
            .spawn(move || worker.run(&inbox))?;
        self.worker = Some(RunningWorker { messages, thread });
        Ok(())
    }
}

/// Tries the slice on a thread of the agent's own. A kernel before 6.12 accepts it, and ignores it.
fn kernel_keeps_slice() -> bool {
    let try_slice = || {
        SchedAttr::read(ThreadId::CALLER)?.set_long_slice()?;
        anyhow::Ok(SchedAttr::read(ThreadId::CALLER)?.has_long_slice())
    };

    let outcome = thread::Builder::new()
        .spawn(try_slice)
        .map(JoinHandle::join);
    matches!(outcome, Ok(Ok(Ok(true))))
}

/// The kernel programs report threads by their IDs in the host's PID namespace.
fn is_in_host_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == HOST_PID_NAMESPACE)
}
