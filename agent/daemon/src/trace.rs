//! Traces one pod's waits for a caller: one at a time, and only while they keep asking.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use plimsoll_common::Holder;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::host::Host;
use plimsoll_core::report::AgentReport;
use plimsoll_core::{
    decide::CpuLimit,
    model::{PodUid, Qos},
};
use plimsoll_node::sense::Tracer;

pub const LONGEST_TRACE: Duration = Duration::from_secs(60);
/// A trace that nobody has asked about for this long ends.
const ABANDONED: Duration = Duration::from_secs(5);
/// How long a result is kept after it was last asked for, so that a later trace cannot displace it.
const RESULT_RETENTION: Duration = Duration::from_secs(60);
/// Tracing costs CPU, so traces get a fifth of the time, and can save up this much.
const ALLOWANCE: Duration = Duration::from_mins(10);
const REST_FACTOR: u32 = 5;
/// What a trace counts as at least, since loading it is the costly part.
const LEAST_COST: Duration = Duration::from_secs(10);
const POD_GONE: &str = "the pod has gone before the trace could end; trace one that is running";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Tracing,
    Done(Box<Trace>),
    Failed(String),
}

/// Shares are of the pod's waiting: for a CPU, and in reclaim.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trace {
    pub pod: String,
    pub seconds: f64,
    pub cpu_seconds: Option<f64>,
    /// For a CPU, added up over the pod's threads.
    pub wait_seconds: f64,
    pub reclaim_seconds: f64,
    /// The part of that in which the node was short, and no limit.
    pub node_reclaim_seconds: f64,
    pub cpu_limit: Option<CpuLimit>,
    /// Other pods, largest share first.
    pub behind: Vec<Neighbour>,
    /// Processes outside the pods, likewise.
    pub host: Vec<HostProcess>,
    pub own_threads_share: f64,
    pub own_limit_share: f64,
    pub best_effort_quota_share: f64,
    pub idle_share: f64,
    pub reclaim_share: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Neighbour {
    pub pod: String,
    pub qos: Option<Qos>,
    pub share: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostProcess {
    pub process: String,
    pub share: f64,
}

struct Entry {
    asked_at: Instant,
    progress: Progress,
}

impl Entry {
    fn is_running(&self) -> bool {
        matches!(self.progress, Progress::Tracing)
    }
}

#[derive(Default)]
struct Shared {
    /// The running trace and the recent results, by request. The allowance bounds their number.
    entries: BTreeMap<String, Entry>,
    /// When the allowance will be whole again.
    rested_at: Option<Instant>,
    started: u64,
}

#[derive(Clone)]
pub(super) struct Traces {
    host: Host,
    reports: watch::Receiver<Arc<AgentReport>>,
    shared: Arc<Mutex<Shared>>,
}

impl Traces {
    pub(crate) fn new(host: Host, reports: watch::Receiver<Arc<AgentReport>>) -> Self {
        Self {
            host,
            reports,
            shared: Arc::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn started(&self) -> u64 {
        self.lock().started
    }

    /// The request is `UID/MILLISECONDS/TOKEN`. The first time starts its trace.
    pub(crate) fn ask(&self, request: &str) -> Progress {
        self.start(request)
            .unwrap_or_else(|error| Progress::Failed(format!("{error:#}")))
    }

    fn start(&self, request: &str) -> Result<Progress> {
        let (mut shared, now) = (self.lock(), Instant::now());
        if let Some(entry) = shared.entries.get_mut(request) {
            entry.asked_at = now;
            return Ok(entry.progress.clone());
        }
        shared
            .entries
            .retain(|_, it| it.is_running() || now - it.asked_at < RESULT_RETENTION);

        let mut parts = request.split('/');
        let (uid, millis) = (parts.next(), parts.next().and_then(|it| it.parse().ok()));
        let (uid, span) = (uid
            .map(|it| PodUid(it.into()))
            .zip(millis.map(Duration::from_millis)))
        .context("ask for /why/UID/MILLISECONDS/TOKEN")?;
        ensure!(
            span <= LONGEST_TRACE,
            "a trace lasts {LONGEST_TRACE:?} at most"
        );
        let is_known = self.reports.borrow().pods.iter().any(|pod| pod.uid == uid);
        ensure!(
            is_known,
            "no pod with the UID {uid} has a cgroup here; see whether it is running"
        );
        let is_busy = shared.entries.values().any(Entry::is_running);
        ensure!(
            !is_busy,
            "another trace is running on this node; try again within a minute"
        );
        let rested_at =
            shared.rested_at.unwrap_or(now).max(now) + span.max(LEAST_COST) * REST_FACTOR;
        let lack = (rested_at - now).saturating_sub(ALLOWANCE * REST_FACTOR);
        ensure!(
            lack.is_zero(),
            "this node has been traced a lot; try again in {} s",
            lack.as_secs() + 1
        );

        let traces = self.clone();
        let key = request.to_owned();
        thread::Builder::new().name("trace".into()).spawn(move || {
            let progress = match traces.trace(&key, &uid, span) {
                Ok(trace) => Progress::Done(trace.into()),
                Err(error) => Progress::Failed(format!("{error:#}")),
            };
            if let Some(entry) = traces.lock().entries.get_mut(&key) {
                entry.progress = progress;
            }
        })?;

        let entry = Entry {
            asked_at: now,
            progress: Progress::Tracing,
        };
        shared.entries.insert(request.into(), entry);
        shared.rested_at = Some(rested_at);
        shared.started += 1;
        Ok(Progress::Tracing)
    }

    fn trace(&self, request: &str, uid: &PodUid, span: Duration) -> Result<Trace> {
        let tree = self.host.find_tree()?;
        let (cpu, mut pods) = (&tree.mounts.cpu, tree.pods(&tree.mounts.cpu));
        let pod = pods
            .iter()
            .find(|pod| pod.uid == *uid)
            .context(POD_GONE)?
            .clone();
        let tracer = Tracer::start(tree.roots(Some(cpu)), pod.id).context("cannot trace")?;
        let has_cgroup = || cpu.dir(&pod.cgroup).exists();
        let look = || {
            (
                self.reports.borrow().clone(),
                tree.mounts.cpu_time(&pod.cgroup).ok(),
            )
        };
        let (start, (first, ran_before)) = (Instant::now(), look());
        while let Some(left) = span.checked_sub(start.elapsed()) {
            let asked_at = self.lock().entries.get(request).map(|entry| entry.asked_at);
            let is_wanted = asked_at.is_some_and(|at| at.elapsed() < ABANDONED);
            ensure!(
                is_wanted,
                "the trace ended, since nobody asked about it for {ABANDONED:?}"
            );
            ensure!(has_cgroup(), POD_GONE);
            thread::sleep(left.min(Duration::from_secs(1)));
        }
        let (seconds, (last, ran)) = (start.elapsed().as_secs_f64(), look());
        // The pod's runtime goes with its cgroup, and its waits alone would give a false verdict.
        ensure!(has_cgroup(), POD_GONE);
        let waits = tracer.finish()?;

        pods.extend(tree.pods(cpu));
        let reported = |uid: &PodUid| {
            last.pods
                .iter()
                .chain(&first.pods)
                .find(|it| it.uid == *uid)
        };
        let name =
            |uid: &PodUid| reported(uid).map_or_else(|| uid.to_string(), |it| it.full_name());
        let stalls = [&first, &last].map(|report| {
            let pod = report.pods.iter().find(|it| it.uid == *uid);
            pod.map(|it| (it.direct_stall_seconds, it.limit_stall_seconds))
                .unwrap_or_default()
        });
        let (node, limit) = (
            (stalls[1].0 - stalls[0].0).max(0.0),
            (stalls[1].1 - stalls[0].1).max(0.0),
        );
        let mut trace = Trace {
            pod: name(uid),
            seconds,
            cpu_seconds: ran
                .zip(ran_before)
                .map(|(to, from)| to.saturating_sub(from).as_secs_f64()),
            wait_seconds: waits.iter().map(|it| it.1).sum::<Duration>().as_secs_f64(),
            reclaim_seconds: node + limit,
            node_reclaim_seconds: node,
            cpu_limit: tree.mounts.cpu_limit(&pod.cgroup),
            ..Trace::default()
        };
        trace.share_out(&waits, |holder| {
            let found = pods.iter().find(|it| it.id == holder.pod);
            let other = found.map_or(("a pod that has gone".into(), None), |it| {
                (name(&it.uid), Some(it.qos))
            });
            (holder.pod != pod.id).then_some(other)
        });
        Ok(trace)
    }
}

impl Trace {
    /// `other` names a holder's pod, unless that is the traced one.
    fn share_out(
        &mut self,
        waits: &[(Holder, Duration)],
        other: impl Fn(&Holder) -> Option<(String, Option<Qos>)>,
    ) {
        let total = (self.wait_seconds + self.reclaim_seconds).max(f64::MIN_POSITIVE);
        let (mut pods, mut processes) = (BTreeMap::new(), BTreeMap::new());
        for (holder, time) in waits {
            *match holder.kind {
                Holder::POD => match other(holder) {
                    Some(pod) => pods.entry(pod).or_default(),
                    None => &mut self.own_threads_share,
                },
                Holder::HOST => {
                    // A kernel thread's name ends in its CPU's number.
                    let name = holder.name.split(|byte| [0, b'/'].contains(byte)).next();
                    processes
                        .entry(String::from_utf8_lossy(name.unwrap_or_default()))
                        .or_default()
                }
                Holder::OWN_LIMIT => &mut self.own_limit_share,
                Holder::CLASS_LIMIT => &mut self.best_effort_quota_share,
                _ => &mut self.idle_share,
            } += time.as_secs_f64() / total;
        }
        self.reclaim_share = self.reclaim_seconds / total;
        self.behind = pods
            .into_iter()
            .map(|((pod, qos), share)| Neighbour { pod, qos, share })
            .collect();
        self.behind.sort_by(|a, b| b.share.total_cmp(&a.share));
        self.host = processes
            .into_iter()
            .map(|(name, share)| HostProcess {
                process: name.into(),
                share,
            })
            .collect();
        self.host.sort_by(|a, b| b.share.total_cmp(&a.share));
    }
}
