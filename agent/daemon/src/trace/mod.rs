//! Runs the traces behind `plimsoll why`, which show what one pod waits for.
//!
//! A caller starts a trace with a request, and repeats that request until the result is there. A
//! trace costs CPU. So one runs at a time, it ends if its caller stops asking, and the node's
//! traces are rate limited.

mod access;
mod recording;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    model::PodUid,
    report::{AgentReport, MAX_TRACE_DURATION, TraceProgress, WaitTrace},
};
use tokio::sync::watch;

pub(crate) use self::access::TraceAccess;
use self::recording::TraceRecording;
use crate::host::HostPaths;

/// A trace ends if nobody has asked about it for this long.
const CALLER_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a running trace checks that its caller and its pod are still there.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a result is kept after it was last asked for, so that a later trace cannot displace it.
const RESULT_RETENTION: Duration = Duration::from_secs(60);

/// A handle to the node's traces, which the HTTP pages and the tracing thread share.
#[derive(Clone)]
pub(crate) struct TraceManager {
    host: HostPaths,
    reports: watch::Receiver<Arc<AgentReport>>,
    table: Arc<Mutex<TraceTable>>,
}

#[derive(Default)]
struct TraceTable {
    /// The running trace and the recent results, by request. The rate limit bounds their number.
    traces: BTreeMap<String, TraceEntry>,
    rate_limit: TraceRateLimit,
    started_count: u64,
}

struct TraceEntry {
    last_asked_at: Instant,
    progress: TraceProgress,
}

impl TraceEntry {
    fn is_running(&self) -> bool {
        matches!(self.progress, TraceProgress::Tracing)
    }
}

impl TraceManager {
    pub(crate) fn new(host: HostPaths, reports: watch::Receiver<Arc<AgentReport>>) -> Self {
        Self {
            host,
            reports,
            table: Arc::default(),
        }
    }

    /// Returns how many traces have been started since the agent started.
    pub(crate) fn started_count(&self) -> u64 {
        self.lock().started_count
    }

    /// Returns the progress of the trace for `UID/MILLISECONDS/TOKEN`, and starts it if it is new.
    pub(crate) fn poll(&self, request: &str) -> TraceProgress {
        let mut table = self.lock();
        let now = Instant::now();

        if let Some(entry) = table.traces.get_mut(request) {
            entry.last_asked_at = now;
            return entry.progress.clone();
        }

        table
            .traces
            .retain(|_, entry| entry.is_running() || now - entry.last_asked_at < RESULT_RETENTION);
        match self.start(&mut table, request, now) {
            Ok(()) => TraceProgress::Tracing,
            Err(error) => TraceProgress::Failed(format!("{error:#}")),
        }
    }

    fn start(&self, table: &mut TraceTable, request: &str, now: Instant) -> Result<()> {
        let request =
            TraceRequest::parse(request).context("ask for /why/UID/MILLISECONDS/TOKEN")?;
        ensure!(
            request.duration <= MAX_TRACE_DURATION,
            "a trace lasts {MAX_TRACE_DURATION:?} at most"
        );

        let uid = &request.pod;
        let is_known = self.reports.borrow().pods.iter().any(|pod| pod.uid == *uid);
        ensure!(
            is_known,
            "no pod with the UID {uid} has a cgroup here; see whether it is running"
        );

        let is_busy = table.traces.values().any(TraceEntry::is_running);
        ensure!(
            !is_busy,
            "another trace is running on this node; try again within a minute"
        );

        // The table changes only once the thread has started.
        let charged_limit = table.rate_limit.charged(request.duration, now)?;
        let key = request.key.clone();
        let manager = self.clone();
        thread::Builder::new()
            .name("trace".into())
            .spawn(move || manager.trace_and_store(&request))?;

        let entry = TraceEntry {
            last_asked_at: now,
            progress: TraceProgress::Tracing,
        };
        table.traces.insert(key, entry);
        table.rate_limit = charged_limit;
        table.started_count += 1;
        Ok(())
    }

    fn trace_and_store(&self, request: &TraceRequest) {
        let progress = match self.trace(request) {
            Ok(trace) => TraceProgress::Done(Box::new(trace)),
            Err(error) => TraceProgress::Failed(format!("{error:#}")),
        };

        if let Some(entry) = self.lock().traces.get_mut(&request.key) {
            entry.progress = progress;
        }
    }

    /// Blocks for the duration of the trace.
    fn trace(&self, request: &TraceRequest) -> Result<WaitTrace> {
        let tree = self.host.find_tree()?;
        let recording = TraceRecording::start(tree, &request.pod, self.reports.clone())?;

        while let Some(remaining) = request.duration.checked_sub(recording.elapsed()) {
            ensure!(
                self.is_caller_waiting(request),
                "the trace ended, since nobody asked about it for {CALLER_TIMEOUT:?}"
            );
            recording.ensure_pod_exists()?;
            thread::sleep(remaining.min(CHECK_INTERVAL));
        }
        recording.finish()
    }

    fn is_caller_waiting(&self, request: &TraceRequest) -> bool {
        let table = self.lock();
        let entry = table.traces.get(&request.key);
        entry.is_some_and(|entry| entry.last_asked_at.elapsed() < CALLER_TIMEOUT)
    }

    fn lock(&self) -> MutexGuard<'_, TraceTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A caller's request for a trace.
struct TraceRequest {
    /// The whole request. Its token tells two requests for the same pod and duration apart.
    key: String,
    pod: PodUid,
    duration: Duration,
}

impl TraceRequest {
    fn parse(request: &str) -> Option<Self> {
        let mut parts = request.split('/');
        let uid = parts.next()?;
        let millis = parts.next()?.parse().ok()?;

        Some(Self {
            key: request.into(),
            pod: PodUid(uid.into()),
            duration: Duration::from_millis(millis),
        })
    }
}

/// A token bucket of tracing time, which gives traces a fifth of the node's time.
#[derive(Clone, Copy, Default)]
struct TraceRateLimit {
    /// When the bucket will be full again. It is `None` before the first trace.
    full_at: Option<Instant>,
}

impl TraceRateLimit {
    /// The most tracing time that can be saved up.
    const CAPACITY: Duration = Duration::from_mins(10);
    /// A second of tracing takes this many seconds to earn back.
    const REFILL_FACTOR: u32 = 5;
    /// The least that a trace is charged, since loading its programs is the costly part.
    const MIN_CHARGE: Duration = Duration::from_secs(10);

    /// Returns the bucket after a trace of this duration, or an error that says how long to wait.
    fn charged(self, duration: Duration, now: Instant) -> Result<Self> {
        let refill_time = duration.max(Self::MIN_CHARGE) * Self::REFILL_FACTOR;
        let full_at = self.full_at.unwrap_or(now).max(now) + refill_time;

        let wait = (full_at - now).saturating_sub(Self::CAPACITY * Self::REFILL_FACTOR);
        ensure!(
            wait.is_zero(),
            "this node has been traced a lot; try again in {} s",
            wait.as_secs() + 1
        );
        Ok(Self {
            full_at: Some(full_at),
        })
    }
}
