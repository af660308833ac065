//! Tells systemd what was written, so that it does not undo it.
//!
//! Under the systemd driver, every reload and kubelet's update each minute make systemd write its
//! own idea of a unit's settings. The calls run on a thread of their own, since D-Bus can hang.

use std::{
    collections::BTreeMap,
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use cgroups_rs::systemd::{self as names, SystemdClient};
use tracing::warn;

use crate::cgroup::{Cgroup, Knob, Shares};

/// How long a routine change may wait. A quota moves many times a second, and each call costs
/// systemd a drop-in file.
const ROUTINE_DELAY: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const INFINITY: u64 = u64::MAX;
/// `CPUWeight=idle`, from systemd 252.
const IDLE_WEIGHT: u64 = 0;

type Setting = (Cgroup, &'static str);

enum Request {
    Set { setting: Setting, value: u64, urgent: bool },
    Flush(mpsc::Sender<bool>),
}

pub struct Systemd {
    requests: mpsc::Sender<Request>,
    v2: bool,
}

impl Systemd {
    pub fn start(v2: bool) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel();
        thread::Builder::new().name("systemd".into()).spawn(move || serve(&inbox))?;
        Ok(Self { requests, v2 })
    }

    pub fn set(&self, unit: &Cgroup, knob: Knob, urgent: bool) {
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
                let property = if v2 { names::MEMORY_MAX } else { names::MEMORY_LIMIT };
                (property, bytes.map_or(INFINITY, |bytes| bytes.0))
            }
        };
        // The thread ends only after this sender.
        let _ =
            self.requests.send(Request::Set { setting: (unit.clone(), property), value, urgent });
    }

    /// Sends what is pending, and says whether systemd took all of it.
    pub fn flush(&self) -> bool {
        let (done, outcome) = mpsc::channel();
        self.requests.send(Request::Flush(done)).is_ok()
            && outcome.recv_timeout(FLUSH_TIMEOUT) == Ok(true)
    }
}

fn serve(inbox: &mpsc::Receiver<Request>) {
    let mut pending = BTreeMap::<Setting, u64>::new();
    let mut due: Option<Instant> = None;
    let mut failing = false;
    loop {
        let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let waiter = match inbox.recv_timeout(wait) {
            Ok(Request::Set { setting, value, urgent }) => {
                pending.insert(setting, value);
                let latest = Instant::now() + if urgent { Duration::ZERO } else { ROUTINE_DELAY };
                due = Some(due.map_or(latest, |due| due.min(latest)));
                continue;
            }
            Ok(Request::Flush(waiter)) => Some(waiter),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // A failure is not retried: when systemd next undoes the file, the repair asks again.
        let errors: Vec<_> =
            std::mem::take(&mut pending).into_iter().filter_map(|each| send(each).err()).collect();
        if let Some(error) = errors.first().filter(|_| !failing) {
            warn!("{error}");
        }
        (failing, due) = (!errors.is_empty(), None);
        if let Some(waiter) = waiter {
            let _ = waiter.send(!failing);
        }
    }
}

fn send(((unit, property), value): (Setting, u64)) -> Result<(), String> {
    let unit = unit.name();
    let failed =
        |error: &dyn std::fmt::Display| format!("cannot set {property} of {unit}: {error}");
    let mut client = SystemdClient::new(unit, Vec::new()).map_err(|error| failed(&error))?;
    // The client reports success for a unit that it cannot reach.
    if !client.exists() {
        return Err(failed(&"the unit is gone, or the host's /run/dbus is not mounted"));
    }
    client.set_properties(&[(property, value.into())]).map_err(|error| failed(&error))
}
