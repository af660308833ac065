//! Tells systemd what was written to a cgroup, so that systemd does not undo it.
//!
//! Under the systemd cgroup driver, every reload and kubelet's update each minute make systemd
//! write its own idea of a unit's settings. So each setting is also stored as a property of the
//! unit. The calls run on a thread of their own, since D-Bus can hang.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs, io, mem,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use cgroups_rs::systemd::{
    CPU_QUOTA_PER_SEC_US, CPU_QUOTA_PERIOD_US, CPU_SHARES, CPU_WEIGHT, MEMORY_LIMIT, MEMORY_MAX,
    SystemdClient,
};
use tokio::sync::watch;
use tracing::warn;

use crate::cgroup::{Cgroup, CgroupSetting, Hierarchy, Shares};

/// How long a routine change may wait. A quota moves many times a second, and each call costs
/// systemd a drop-in file.
const ROUTINE_DELAY: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Systemd's value for "no limit".
const INFINITY: u64 = u64::MAX;
/// The value of `CPUWeight=idle`, which systemd has since version 252.
const IDLE_WEIGHT: u64 = 0;
/// Systemd takes a quota as microseconds of CPU time in each second.
const MICROS_PER_MILLICORE: u64 = 1000;

/// How soon systemd must hear of a change.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    Immediate,
    /// The change may wait for [`ROUTINE_DELAY`], and be superseded by a later one meanwhile.
    Routine,
}

/// A property of the unit that manages a cgroup.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnitProperty {
    cgroup: Cgroup,
    name: &'static str,
}

/// A message to the thread that calls systemd.
enum SystemdRequest {
    Set {
        property: UnitProperty,
        value: u64,
        urgency: Urgency,
    },
    /// Asks for all pending changes to be sent now. The reply says whether all succeeded.
    Flush { reply: mpsc::Sender<bool> },
}

/// A handle on the thread that calls systemd. The thread ends when the handle is dropped.
pub(super) struct Systemd {
    requests: mpsc::Sender<SystemdRequest>,
    failure: watch::Receiver<Option<String>>,
    is_cgroup_v2: bool,
}

impl Systemd {
    pub(super) fn start(cpu_hierarchy: Hierarchy) -> io::Result<Self> {
        let is_cgroup_v2 = cpu_hierarchy.v2;
        let (requests, inbox) = mpsc::channel();
        let (failure_sender, failure) = watch::channel(None);

        let worker = SystemdWorker {
            cpu_hierarchy,
            pending: BTreeMap::new(),
            deadline: None,
            failure: failure_sender,
        };
        thread::Builder::new()
            .name("systemd".into())
            .spawn(move || worker.run(&inbox))?;

        Ok(Self {
            requests,
            failure,
            is_cgroup_v2,
        })
    }

    /// Returns the first error of the latest batch of calls, if any failed.
    pub(super) fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Queues a change of the unit property that corresponds to `setting`. Never blocks.
    pub(super) fn set(&self, cgroup: &Cgroup, setting: CgroupSetting, urgency: Urgency) {
        if let Some((name, value)) = self.property_for(setting) {
            self.queue(cgroup, name, value, urgency);
        }
    }

    /// Queues a change of the unit's CFS period, which systemd has since version 242.
    pub(super) fn set_period(&self, cgroup: &Cgroup, period: Duration, urgency: Urgency) {
        self.queue(
            cgroup,
            CPU_QUOTA_PERIOD_US,
            period.as_micros() as u64,
            urgency,
        );
    }

    fn queue(&self, cgroup: &Cgroup, name: &'static str, value: u64, urgency: Urgency) {
        let property = UnitProperty {
            cgroup: cgroup.clone(),
            name,
        };
        // Sending cannot fail, since the thread ends only after this sender is dropped.
        let _ = self.requests.send(SystemdRequest::Set {
            property,
            value,
            urgency,
        });
    }

    /// Sends all pending changes, and waits. Returns whether systemd accepted all of them in time.
    pub(super) fn flush(&self) -> bool {
        let (reply, replies) = mpsc::channel();
        if self.requests.send(SystemdRequest::Flush { reply }).is_err() {
            return false;
        }

        replies.recv_timeout(FLUSH_TIMEOUT).unwrap_or(false)
    }

    /// Translates a cgroup setting into the name and the value of a unit property.
    fn property_for(&self, setting: CgroupSetting) -> Option<(&'static str, u64)> {
        let property = match setting {
            CgroupSetting::Quota(None) => (CPU_QUOTA_PER_SEC_US, INFINITY),
            CgroupSetting::Quota(Some(quota)) => {
                let micros = quota.limit.0.saturating_mul(MICROS_PER_MILLICORE);
                (CPU_QUOTA_PER_SEC_US, micros)
            }

            CgroupSetting::Weight(shares) if self.is_cgroup_v2 => (CPU_WEIGHT, shares.weight()),
            CgroupSetting::Weight(shares) => (CPU_SHARES, shares.0),

            // On v1, systemd knows nothing of the idle class, and leaves it alone.
            CgroupSetting::Idle(_) if !self.is_cgroup_v2 => return None,
            CgroupSetting::Idle(true) => (CPU_WEIGHT, IDLE_WEIGHT),
            CgroupSetting::Idle(false) => (CPU_WEIGHT, Shares::LEAST.weight()),

            CgroupSetting::MemoryLimit(limit) => {
                let name = if self.is_cgroup_v2 {
                    MEMORY_MAX
                } else {
                    MEMORY_LIMIT
                };
                (name, limit.map_or(INFINITY, |bytes| bytes.0))
            }
        };
        Some(property)
    }
}

/// The state of the thread that calls systemd, which collects changes and sends them in batches.
struct SystemdWorker {
    cpu_hierarchy: Hierarchy,
    /// The latest value of each property that systemd has yet to hear of.
    pending: BTreeMap<UnitProperty, u64>,
    /// When the most urgent of the pending changes must be sent.
    deadline: Option<Instant>,
    failure: watch::Sender<Option<String>>,
}

impl SystemdWorker {
    fn run(mut self, inbox: &mpsc::Receiver<SystemdRequest>) {
        loop {
            let timeout = match self.deadline {
                Some(deadline) => deadline.saturating_duration_since(Instant::now()),
                None => Duration::MAX,
            };

            match inbox.recv_timeout(timeout) {
                Ok(SystemdRequest::Set {
                    property,
                    value,
                    urgency,
                }) => self.enqueue(property, value, urgency),
                Ok(SystemdRequest::Flush { reply }) => {
                    let all_succeeded = self.send_pending();
                    // The caller may have timed out.
                    let _ = reply.send(all_succeeded);
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.send_pending();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn enqueue(&mut self, property: UnitProperty, value: u64, urgency: Urgency) {
        self.pending.insert(property, value);

        let send_by = match urgency {
            Urgency::Immediate => Instant::now(),
            Urgency::Routine => Instant::now() + ROUTINE_DELAY,
        };
        if self.deadline.is_none_or(|deadline| send_by < deadline) {
            self.deadline = Some(send_by);
        }
    }

    /// Sends every pending change, and returns whether all succeeded.
    ///
    /// A failed call is not retried. When systemd next undoes the setting, the agent repairs the
    /// control file, and that queues the change again.
    fn send_pending(&mut self) -> bool {
        self.deadline = None;

        let mut first_error = None;
        for (property, value) in mem::take(&mut self.pending) {
            if let Err(error) = set_property(&self.cpu_hierarchy, &property, value) {
                first_error.get_or_insert(error);
            }
        }

        // Log only the start of an outage.
        let was_failing = self.failure.send_replace(first_error.clone()).is_some();
        if !was_failing && let Some(error) = &first_error {
            warn!("{error}");
        }
        first_error.is_none()
    }
}

/// Sets one property over D-Bus. The error is a message for the user.
fn set_property(hierarchy: &Hierarchy, property: &UnitProperty, value: u64) -> Result<(), String> {
    let unit = property.cgroup.name();
    let cgroup_dir = hierarchy.dir(&property.cgroup);
    let describe = |cause: &dyn Display| format!("cannot set {} of {unit}: {cause}", property.name);

    let mut client = SystemdClient::new(unit, Vec::new()).map_err(|error| describe(&error))?;
    let result = preserving_oom_group(&cgroup_dir, || {
        // The client would report success for a unit that it cannot reach.
        if !client.exists() {
            return Err(describe(&"systemd does not answer on the host's D-Bus"));
        }

        client
            .set_properties(&[(property.name, value.into())])
            .map_err(|error| describe(&error))
    });

    // Pods end all the time, and a failure for one that has ended does not matter.
    if cgroup_dir.exists() { result } else { Ok(()) }
}

/// Runs `change_unit`, and then sets the cgroup's `memory.oom.group` again if it was set before.
///
/// Kubelet has the kernel kill a whole container at once. The runtime sets that behind systemd's
/// back, and systemd clears it with any change of the unit.
fn preserving_oom_group<T>(cgroup_dir: &Path, change_unit: impl FnOnce() -> T) -> T {
    let file = cgroup_dir.join("memory.oom.group");
    let was_set = fs::read_to_string(&file).is_ok_and(|text| text.trim() == "1");

    let result = change_unit();

    if was_set
        && let Err(error) = fs::write(&file, "1")
        && file.exists()
    {
        warn!("cannot restore {}: {error}", file.display());
    }
    result
}
