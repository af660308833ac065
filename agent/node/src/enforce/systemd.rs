//! Tells systemd what was written, so that it does not undo it.
//!
//! Under the systemd driver, every reload and kubelet's update each minute make systemd write its
//! own idea of a unit's settings. The calls run on a thread of their own, since D-Bus can hang.

use std::{
    collections::BTreeMap,
    fs, io,
    path::PathBuf,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use cgroups_rs::systemd::{self as names, SystemdClient};
use tokio::sync::watch;
use tracing::warn;

use crate::cgroup::{Cgroup, Hierarchy, Knob, Shares};

/// How long a routine change may wait. A quota moves many times a second, and each call costs
/// systemd a drop-in file.
const ROUTINE_DELAY: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const INFINITY: u64 = u64::MAX;
/// `CPUWeight=idle`, from systemd 252.
const IDLE_WEIGHT: u64 = 0;

type Setting = (Cgroup, &'static str);

enum Request {
    Set {
        setting: Setting,
        value: u64,
        urgent: bool,
    },
    Flush(mpsc::Sender<bool>),
}

pub(super) struct Systemd {
    requests: mpsc::Sender<Request>,
    failure: watch::Receiver<Option<String>>,
    v2: bool,
}

impl Systemd {
    pub(super) fn start(cpu: Hierarchy) -> io::Result<Self> {
        let ((requests, inbox), (failed, failure)) = (mpsc::channel(), watch::channel(None));
        let (v2, thread) = (cpu.v2, thread::Builder::new().name("systemd".into()));
        thread.spawn(move || serve(&inbox, &cpu, &failed))?;
        Ok(Self {
            requests,
            failure,
            v2,
        })
    }

    /// Why the latest calls failed.
    pub(super) fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    pub(super) fn set(&self, unit: &Cgroup, knob: Knob, urgent: bool) {
        let (property, value) = match (knob, self.v2) {
            (Knob::Quota(quota), _) => {
                let micros = quota.map_or(INFINITY, |quota| quota.0.saturating_mul(1000));
                (names::CPU_QUOTA_PER_SEC_US, micros)
            }
            (Knob::Weight(shares), true) => (names::CPU_WEIGHT, shares.weight()),
            (Knob::Weight(shares), false) => (names::CPU_SHARES, shares.0),
            (Knob::Idle(true), true) => (names::CPU_WEIGHT, IDLE_WEIGHT),
            (Knob::Idle(false), true) => (names::CPU_WEIGHT, Shares::LEAST.weight()),
            // On v1 systemd knows nothing of the idle class, and leaves it alone.
            (Knob::Idle(_), false) => return,
            (Knob::MemoryLimit(bytes), v2) => {
                let property = if v2 {
                    names::MEMORY_MAX
                } else {
                    names::MEMORY_LIMIT
                };
                (property, bytes.map_or(INFINITY, |bytes| bytes.0))
            }
        };
        // The thread ends only after this sender.
        let _ = self.requests.send(Request::Set {
            setting: (unit.clone(), property),
            value,
            urgent,
        });
    }

    /// Sends what is pending, and says whether systemd took all of it.
    pub(super) fn flush(&self) -> bool {
        let (done, outcome) = mpsc::channel();
        self.requests.send(Request::Flush(done)).is_ok()
            && outcome.recv_timeout(FLUSH_TIMEOUT) == Ok(true)
    }
}

fn serve(
    inbox: &mpsc::Receiver<Request>,
    cpu: &Hierarchy,
    failure: &watch::Sender<Option<String>>,
) {
    let mut pending = BTreeMap::<Setting, u64>::new();
    let mut due: Option<Instant> = None;
    loop {
        let wait = due.map_or(Duration::MAX, |due| {
            due.saturating_duration_since(Instant::now())
        });
        let waiter = match inbox.recv_timeout(wait) {
            Ok(Request::Set {
                setting,
                value,
                urgent,
            }) => {
                pending.insert(setting, value);
                let latest = Instant::now()
                    + if urgent {
                        Duration::ZERO
                    } else {
                        ROUTINE_DELAY
                    };
                due = Some(due.map_or(latest, |due| due.min(latest)));
                continue;
            }
            Ok(Request::Flush(waiter)) => Some(waiter),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // A failure is not retried: when systemd next undoes the file, the repair asks again.
        let calls = std::mem::take(&mut pending).into_iter();
        let errors: Vec<_> = calls.filter_map(|each| send(cpu, each).err()).collect();
        let before = failure.send_replace(errors.first().cloned());
        errors
            .first()
            .filter(|_| before.is_none())
            .inspect(|error| warn!("{error}"));
        due = None;
        waiter.map(|waiter| waiter.send(errors.is_empty()));
    }
}

fn send(cgroups: &Hierarchy, ((cgroup, property), value): (Setting, u64)) -> Result<(), String> {
    let (unit, dir) = (cgroup.name(), cgroups.dir(&cgroup));
    let failed =
        |error: &dyn std::fmt::Display| format!("cannot set {property} of {unit}: {error}");
    let mut client = SystemdClient::new(unit, Vec::new()).map_err(|error| failed(&error))?;
    let outcome = keeping_oom_group(dir.join("memory.oom.group"), || match client.exists() {
        true => client
            .set_properties(&[(property, value.into())])
            .map_err(|error| failed(&error)),
        // The client reports success for a unit that it cannot reach.
        false => Err(failed(&"systemd does not answer on the host's D-Bus")),
    });
    // Pods go all the time.
    if dir.exists() { outcome } else { Ok(()) }
}

/// Kubelet has the kernel kill a whole container at once. The runtime sets that behind systemd's
/// back, and systemd clears it with any change of the unit.
fn keeping_oom_group<T>(file: PathBuf, change: impl FnOnce() -> T) -> T {
    let was_set = fs::read_to_string(&file).is_ok_and(|text| text.trim() == "1");
    let outcome = change();
    if was_set
        && let Err(error) = fs::write(&file, "1")
        && file.exists()
    {
        warn!("cannot restore {}: {error}", file.display());
    }
    outcome
}
