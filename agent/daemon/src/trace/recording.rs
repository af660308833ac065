//! Records one trace, and works out what the pod waited for.
//!
//! An eBPF program adds up the pod's waits for a CPU by their cause. The time in memory reclaim
//! comes from the agent's reports at the start and at the end.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use plimsoll_common::{CgroupId, WaitCause};
use plimsoll_core::{
    model::{PodUid, Qos},
    report::{AgentReport, PodReport, PodShare, ProcessShare, WaitTrace},
};
use plimsoll_node::{
    cgroup::{KubepodsTree, PodCgroup},
    sense::Tracer,
};
use tokio::sync::watch;

const POD_GONE: &str = "the pod has gone before the trace could end; trace one that is running";

/// A trace in progress. The eBPF program stays attached until this is finished or dropped.
pub(super) struct TraceRecording {
    tree: KubepodsTree,
    pod: PodCgroup,
    reports: watch::Receiver<Arc<AgentReport>>,
    tracer: Tracer,
    started_at: Instant,
    cgroups_at_start: Vec<PodCgroup>,
    report_at_start: Arc<AgentReport>,
    cpu_time_at_start: Option<Duration>,
}

impl TraceRecording {
    pub(super) fn start(
        tree: KubepodsTree,
        uid: &PodUid,
        reports: watch::Receiver<Arc<AgentReport>>,
    ) -> Result<Self> {
        let cgroups_at_start = tree.pods(&tree.mounts.cpu);
        let pod = cgroups_at_start.iter().find(|pod| pod.uid == *uid);
        let pod = pod.context(POD_GONE)?.clone();

        let roots = tree.roots(Some(&tree.mounts.cpu));
        let tracer = Tracer::start(roots, pod.id).context("cannot trace")?;

        let started_at = Instant::now();
        let report_at_start = reports.borrow().clone();
        let cpu_time_at_start = tree.mounts.cpu_time(&pod.cgroup).ok();

        Ok(Self {
            tree,
            pod,
            reports,
            tracer,
            started_at,
            cgroups_at_start,
            report_at_start,
            cpu_time_at_start,
        })
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started_at.elapsed()
    }

    pub(super) fn ensure_pod_exists(&self) -> Result<()> {
        let folder = self.tree.mounts.cpu.dir(&self.pod.cgroup);
        ensure!(folder.exists(), POD_GONE);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<WaitTrace> {
        let seconds = self.elapsed().as_secs_f64();
        let report_at_end = self.reports.borrow().clone();
        let cpu_time = self.cpu_time_used();

        // A pod's CPU time goes with its cgroup, and its waits alone would give a false diagnosis.
        self.ensure_pod_exists()?;
        let waits = self.tracer.finish()?;
        let total_wait: Duration = waits.iter().map(|(_, time)| *time).sum();

        let mut cgroups = self.cgroups_at_start;
        cgroups.extend(self.tree.pods(&self.tree.mounts.cpu));
        let pods = PodsDuringTrace {
            cgroups,
            report_at_start: self.report_at_start,
            report_at_end,
        };

        let uid = &self.pod.uid;
        let node_reclaim_seconds = pods.increase(uid, |pod| pod.direct_stall_seconds);
        let limit_reclaim_seconds = pods.increase(uid, |pod| pod.limit_stall_seconds);

        let mut trace = WaitTrace {
            pod: pods.name_of(uid),
            seconds,
            cpu_seconds: cpu_time.map(|time| time.as_secs_f64()),
            wait_seconds: total_wait.as_secs_f64(),
            reclaim_seconds: node_reclaim_seconds + limit_reclaim_seconds,
            node_reclaim_seconds,
            cpu_limit: self.tree.mounts.cpu_limit(&self.pod.cgroup),
            ..WaitTrace::default()
        };
        fill_in_shares(&mut trace, &waits, self.pod.id, &pods);
        Ok(trace)
    }

    fn cpu_time_used(&self) -> Option<Duration> {
        let cpu_time = self.tree.mounts.cpu_time(&self.pod.cgroup).ok()?;
        Some(cpu_time.saturating_sub(self.cpu_time_at_start?))
    }
}

/// The node's pods at both ends of a trace, since pods may come and go during it.
struct PodsDuringTrace {
    cgroups: Vec<PodCgroup>,
    report_at_start: Arc<AgentReport>,
    report_at_end: Arc<AgentReport>,
}

/// Another pod, as a trace names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OtherPod {
    name: String,
    qos: Option<Qos>,
    per_node: bool,
}

impl PodsDuringTrace {
    /// Returns the pod's name, or its UID if neither report has it.
    fn name_of(&self, uid: &PodUid) -> String {
        let pod =
            find_pod(&self.report_at_end, uid).or_else(|| find_pod(&self.report_at_start, uid));
        pod.map_or_else(|| uid.to_string(), PodReport::full_name)
    }

    fn identify(&self, cgroup_id: CgroupId) -> OtherPod {
        match self.cgroups.iter().find(|cgroup| cgroup.id == cgroup_id) {
            Some(cgroup) => OtherPod {
                name: self.name_of(&cgroup.uid),
                qos: Some(cgroup.qos),
                per_node: find_pod(&self.report_at_end, &cgroup.uid)
                    .is_some_and(|pod| pod.per_node),
            },
            None => OtherPod {
                name: "a pod that has gone".into(),
                qos: None,
                per_node: false,
            },
        }
    }

    /// Returns how much one of the pod's counters grew between the two reports.
    fn increase(&self, uid: &PodUid, counter: fn(&PodReport) -> f64) -> f64 {
        let at_start = find_pod(&self.report_at_start, uid).map_or(0.0, counter);
        let at_end = find_pod(&self.report_at_end, uid).map_or(0.0, counter);
        (at_end - at_start).max(0.0)
    }
}

fn find_pod<'a>(report: &'a AgentReport, uid: &PodUid) -> Option<&'a PodReport> {
    report.pods.iter().find(|pod| pod.uid == *uid)
}

/// Divides the trace's total wait among its causes.
fn fill_in_shares(
    trace: &mut WaitTrace,
    waits: &[(WaitCause, Duration)],
    traced_pod: CgroupId,
    pods: &PodsDuringTrace,
) {
    // The lower bound keeps the shares of a pod that never waited from being NaN.
    let total_seconds = (trace.wait_seconds + trace.reclaim_seconds).max(f64::MIN_POSITIVE);
    trace.reclaim_share = trace.reclaim_seconds / total_seconds;

    let mut by_pod = BTreeMap::<OtherPod, f64>::new();
    let mut by_process = BTreeMap::<String, f64>::new();
    for (cause, time) in waits {
        let share = time.as_secs_f64() / total_seconds;
        match cause.kind {
            WaitCause::POD if cause.pod == traced_pod => trace.own_threads_share += share,
            WaitCause::POD => *by_pod.entry(pods.identify(cause.pod)).or_default() += share,
            WaitCause::HOST => *by_process.entry(process_name(&cause.name)).or_default() += share,
            WaitCause::OWN_LIMIT => trace.own_limit_share += share,
            WaitCause::CLASS_LIMIT => trace.best_effort_quota_share += share,
            _ => trace.idle_share += share,
        }
    }

    for (pod, share) in by_pod {
        trace.behind.push(PodShare {
            pod: pod.name,
            qos: pod.qos,
            per_node: pod.per_node,
            share,
        });
    }
    trace.behind.sort_by(|a, b| b.share.total_cmp(&a.share));

    for (process, share) in by_process {
        trace.host.push(ProcessShare { process, share });
    }
    trace.host.sort_by(|a, b| b.share.total_cmp(&a.share));
}

/// Reads a task's `comm`, without the CPU's number that ends a kernel thread's, as in
/// `ksoftirqd/3`.
fn process_name(comm: &[u8]) -> String {
    let name = comm.split(|&byte| byte == 0 || byte == b'/').next();
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
}
