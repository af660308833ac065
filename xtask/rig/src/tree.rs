//! A scratch kubepods tree, laid out as kubelet's cgroupfs driver lays out the real one.
//!
//! ```text
//! plimsoll-<label>-<random>/
//!     pod<uid>/               a Guaranteed pod
//!     burstable/pod<uid>/     a Burstable pod
//!     besteffort/pod<uid>/    a BestEffort pod
//! ```
//!
//! The "best-effort root" is the `besteffort` cgroup, on which the agent sets its quota.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::setpriority_process;
use rustix::thread::gettid;

use crate::cgroup::{Cgroup, MILLIS_PER_CORE, Version};
use crate::host::{machine_cores, require_root};
use crate::ids::{random_hex, random_pod_uid};
use crate::mounts;
use crate::pod::{Pod, Qos};

const DEFAULT_REQUEST_MILLIS: u64 = 1000;
/// The request of a high-priority tree for each CPU. It weighs about as much as ten ordinary
/// processes on that CPU.
const HIGH_PRIORITY_MILLIS_PER_CPU: u64 = 10_000;
const HIGH_PRIORITY_NICENESS: i32 = -10;

/// A scratch kubepods tree. Dropping it kills its loads and removes its cgroups.
#[derive(Debug)]
pub struct Tree {
    name: String,
    root: Cgroup,
    burstable: Cgroup,
    best_effort: Cgroup,
    pods_by_uid: Mutex<HashMap<String, Pod>>,
}

impl Tree {
    /// Creates `plimsoll-<label>-<random>` at the top of the CPU hierarchies, and in no other.
    pub fn create(label: &str) -> Result<Self> {
        Self::create_under(&mounts::cpu_root()?, label)
    }

    /// Creates a tree whose cgroups weigh what kubelet would give them on cgroup v2, also on a host
    /// with v1. An online core then outweighs the best-effort root 39 times, and not 512.
    pub fn create_with_v2_weights(label: &str) -> Result<Self> {
        let mut cpu_root = mounts::cpu_root()?;
        cpu_root.has_v2_weights = true;
        Self::create_under(&cpu_root, label)
    }

    fn create_under(cpu_root: &Cgroup, label: &str) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            label.chars().all(is_allowed),
            "the label {label:?} may hold only letters, digits, '-' and '_'"
        );
        require_root()?;

        let name = format!("plimsoll-{label}-{}", random_hex(4)?);
        let root = cpu_root.child(&name);
        // Build the value before the directories, so that `drop` cleans up after a failure.
        let tree = Self {
            name,
            burstable: root.child("burstable"),
            best_effort: root.child("besteffort"),
            root,
            pods_by_uid: Mutex::default(),
        };

        let capacity_millis = machine_cores()? as u64 * MILLIS_PER_CORE;
        tree.root.create(capacity_millis)?;
        tree.burstable.create(0)?;
        tree.best_effort.create(0)?;
        Ok(tree)
    }

    /// Creates a tree for a test that must get its CPU time on a busy machine.
    ///
    /// The tree outweighs the machine's other processes. So do the calling thread and what it
    /// starts, since the tree's loads would otherwise starve the test and its agent.
    pub fn create_high_priority(label: &str) -> Result<Self> {
        let tree = Self::create(label)?;

        let request_millis = machine_cores()? as u64 * HIGH_PRIORITY_MILLIS_PER_CPU;
        tree.root.set_request(request_millis)?;
        setpriority_process(Some(gettid()), HIGH_PRIORITY_NICENESS)
            .context("cannot raise the test's priority")?;
        Ok(tree)
    }

    /// Returns the name that the agent takes as `--kubepods`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the tree's top directory under the CPU controller.
    pub fn cpu_dir(&self) -> &Path {
        self.root.cpu_dir()
    }

    /// Tells whether the CPU controller is on cgroup v2.
    pub fn is_v2(&self) -> bool {
        self.root.version() == Version::V2
    }

    /// Adds a pod with one container and no limit. Unless it is best-effort, it requests a core.
    pub fn add_pod(&self, qos: Qos) -> Result<Pod> {
        let request_millis = match qos {
            Qos::Guaranteed | Qos::Burstable => DEFAULT_REQUEST_MILLIS,
            Qos::BestEffort => 0,
        };
        self.add_pod_requesting(qos, request_millis)
    }

    /// Adds a pod that is weighted for this CPU request.
    pub fn add_pod_requesting(&self, qos: Qos, request_millis: u64) -> Result<Pod> {
        self.add_pod_with_uid(random_pod_uid()?, qos, request_millis)
    }

    /// Adds the cgroups of a pod that an API server knows by this UID.
    pub fn add_pod_with_uid(&self, uid: String, qos: Qos, request_millis: u64) -> Result<Pod> {
        let pod = Pod::create(self.parent_of(qos), uid, qos, request_millis)?;
        self.pods().insert(pod.uid().to_owned(), pod.clone());
        self.update_burstable_weight()?;
        Ok(pod)
    }

    /// Kills the pod's loads and removes its cgroups.
    pub fn remove_pod(&self, pod: Pod) -> Result<()> {
        self.pods().remove(pod.uid());
        pod.remove()?;
        self.update_burstable_weight()
    }

    /// Returns the CPU time of a class by the kernel's own accounting, removed pods included.
    pub fn cpu_time(&self, qos: Qos) -> Result<Duration> {
        match qos {
            Qos::Burstable => self.burstable.cpu_time(),
            Qos::BestEffort => self.best_effort.cpu_time(),
            // Guaranteed pods have no cgroup in common, so subtract the other classes.
            Qos::Guaranteed => {
                let other_classes = self.burstable.cpu_time()? + self.best_effort.cpu_time()?;
                Ok(self.root.cpu_time()?.saturating_sub(other_classes))
            }
        }
    }

    /// Returns the quota of the best-effort root, in millicores.
    pub fn quota(&self) -> Result<Option<u64>> {
        self.best_effort.quota()
    }

    /// Sets the quota of the best-effort root. `None` removes it.
    pub fn set_quota(&self, millis: Option<u64>) -> Result<()> {
        self.best_effort.set_quota(millis)
    }

    /// Returns how long the best-effort root has been throttled, summed over the CPUs.
    pub fn throttled_time(&self) -> Result<Duration> {
        self.best_effort.throttled_time()
    }

    /// Gives the best-effort root the weight of a CPU request in millicores.
    ///
    /// The kernel divides the tree's weight among the CPUs by its load on each. At kubelet's
    /// weight, a best-effort load that is alone on its CPU loses it to any process of the host.
    pub fn set_best_effort_request(&self, millis: u64) -> Result<()> {
        self.best_effort.set_request(millis)
    }

    /// Tells whether the best-effort root is in the scheduler's idle class.
    pub fn is_idle(&self) -> Result<bool> {
        self.best_effort.is_idle()
    }

    /// Tells whether every best-effort pod's own cgroup is in the idle class.
    pub fn pods_are_idle(&self) -> Result<bool> {
        for pod in self.pods().values() {
            if pod.qos() == Qos::BestEffort && !pod.is_idle()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Moves the best-effort root into the idle class, or back to kubelet's weight.
    pub fn set_idle(&self, idle: bool) -> Result<()> {
        self.best_effort.set_idle(idle)?;

        // Leaving the idle class resets the weight to the kernel's default.
        if !idle {
            self.best_effort.set_request(0)?;
        }
        Ok(())
    }

    fn parent_of(&self, qos: Qos) -> &Cgroup {
        match qos {
            Qos::Guaranteed => &self.root,
            Qos::Burstable => &self.burstable,
            Qos::BestEffort => &self.best_effort,
        }
    }

    /// Weights the `burstable` cgroup by the sum of its pods' requests, as kubelet does.
    fn update_burstable_weight(&self) -> Result<()> {
        let pods = self.pods();
        let total_request_millis = pods
            .values()
            .filter(|pod| pod.qos() == Qos::Burstable)
            .map(Pod::request_millis)
            .sum();

        self.burstable.set_request(total_request_millis)
    }

    fn pods(&self) -> MutexGuard<'_, HashMap<String, Pod>> {
        self.pods_by_uid
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // A throttled process needs CPU time even to die.
        let _ = self.best_effort.set_quota(None);
        let _ = self.best_effort.set_idle(false);

        for pod in self.pods().values() {
            pod.kill_loads();
        }

        if let Err(error) = self.root.remove() {
            eprintln!(
                "warning: the cgroup {} is left behind: {error:#}",
                self.name
            );
        }
    }
}
