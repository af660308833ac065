//! A scratch kubepods tree, laid out as kubelet's cgroupfs driver does it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::setpriority_process;
use rustix::thread::gettid;

use crate::cgroup::{Cgroup, Version};
use crate::pod::random_hex;
use crate::{Pod, Qos, machine_cores, mounts, require_root};

const DEFAULT_REQUEST_MILLIS: u64 = 1000;
/// Each of these weighs about as much as ten ordinary processes on a CPU.
const FAVOURED_MILLIS_PER_CPU: u64 = 10_000;
const FAVOURED_NICENESS: i32 = -10;

/// The tree. Dropping it ends its loads and removes its cgroups.
#[derive(Debug)]
pub struct Tree {
    name: String,
    root: Cgroup,
    burstable: Cgroup,
    besteffort: Cgroup,
    pods: Mutex<HashMap<String, Pod>>,
}

impl Tree {
    /// Creates `plimsoll-<label>-<random>` at the top of the CPU hierarchies, and in no other.
    pub fn create(label: &str) -> Result<Self> {
        ensure!(
            label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_'),
            "the label {label:?} may hold only letters, digits, '-' and '_'"
        );
        require_root()?;
        let name = format!("plimsoll-{label}-{}", random_hex(4)?);
        let root = mounts::cpu_root()?.child(&name);
        // Built before the directories, so that a failure half-way is tidied by `drop`.
        let tree = Self {
            name,
            burstable: root.child("burstable"),
            besteffort: root.child("besteffort"),
            root,
            pods: Mutex::default(),
        };
        tree.root.create(machine_cores()? as u64 * 1000)?;
        tree.burstable.create(0)?;
        tree.besteffort.create(0)?;
        Ok(tree)
    }

    /// Like [`Tree::create`], for a test that must get its CPU time on a busy machine.
    ///
    /// The tree outweighs the machine's other processes. So do the calling thread and what it
    /// starts, since the tree's loads would otherwise starve the test and its agent.
    pub fn create_favoured(label: &str) -> Result<Self> {
        let tree = Self::create(label)?;
        tree.root
            .set_request(machine_cores()? as u64 * FAVOURED_MILLIS_PER_CPU)?;
        setpriority_process(Some(gettid()), FAVOURED_NICENESS)
            .context("cannot raise the test's priority")?;
        Ok(tree)
    }

    /// What the agent takes as `--kubepods`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tree's top directory under the CPU controller.
    pub fn cpu_dir(&self) -> &Path {
        self.root.cpu_dir()
    }

    /// Whether the CPU controller is on cgroup v2.
    pub fn is_v2(&self) -> bool {
        self.root.version() == Version::V2
    }

    /// Adds a pod with one container and no limit. An online pod requests one core.
    pub fn add_pod(&self, qos: Qos) -> Result<Pod> {
        self.add_pod_requesting(
            qos,
            if qos == Qos::BestEffort {
                0
            } else {
                DEFAULT_REQUEST_MILLIS
            },
        )
    }

    /// Adds a pod that is weighted for a CPU request in millicores.
    pub fn add_pod_requesting(&self, qos: Qos, request_millis: u64) -> Result<Pod> {
        let parts = [4, 2, 2, 2, 6].into_iter().map(random_hex);
        self.add_pod_as(
            parts.collect::<Result<Vec<_>>>()?.join("-"),
            qos,
            request_millis,
        )
    }

    /// The same, for a pod that an API server knows by this UID.
    pub fn add_pod_as(&self, uid: String, qos: Qos, request_millis: u64) -> Result<Pod> {
        let pod = Pod::create(self.parent_of(qos), uid, qos, request_millis)?;
        self.pods().insert(pod.uid().to_owned(), pod.clone());
        self.reweigh_burstable()?;
        Ok(pod)
    }

    /// Ends the pod's loads and removes its cgroups.
    pub fn remove_pod(&self, pod: Pod) -> Result<()> {
        self.pods().remove(pod.uid());
        pod.remove()?;
        self.reweigh_burstable()
    }

    /// The CPU time of a class by the kernel's own accounting, removed pods included.
    pub fn cpu_time(&self, qos: Qos) -> Result<Duration> {
        // Guaranteed pods have no cgroup in common: theirs is what the other classes leave.
        let others = match qos {
            Qos::Guaranteed => self.burstable.cpu_time()? + self.besteffort.cpu_time()?,
            Qos::Burstable | Qos::BestEffort => Duration::ZERO,
        };
        Ok(self.parent_of(qos).cpu_time()?.saturating_sub(others))
    }

    /// The quota of the besteffort root, in millicores.
    pub fn quota(&self) -> Result<Option<u64>> {
        self.besteffort.quota()
    }

    /// Sets or lifts the quota of the besteffort root.
    pub fn set_quota(&self, millis: Option<u64>) -> Result<()> {
        self.besteffort.set_quota(millis)
    }

    /// How long the quota of the besteffort root has stopped it, added up over the CPUs.
    pub fn throttled_time(&self) -> Result<Duration> {
        self.besteffort.throttled_time()
    }

    /// Weighs the besteffort root as for a CPU request in millicores.
    ///
    /// The kernel divides the tree's weight among the CPUs by its load on each. At kubelet's
    /// weight, a best-effort load that is alone on its CPU loses it to any process of the host.
    pub fn set_best_effort_request(&self, millis: u64) -> Result<()> {
        self.besteffort.set_request(millis)
    }

    /// Whether the besteffort root is in the idle class.
    pub fn is_idle(&self) -> Result<bool> {
        self.besteffort.is_idle()
    }

    /// Whether every best-effort pod's own cgroup is in the idle class.
    pub fn pods_are_idle(&self) -> Result<bool> {
        let pods = self.pods();
        let mut best_effort = pods.values().filter(|pod| pod.qos() == Qos::BestEffort);
        best_effort.try_fold(true, |all, pod| Ok(all && pod.is_idle()?))
    }

    /// Moves the besteffort root into the idle class, or back to kubelet's weight.
    pub fn set_idle(&self, idle: bool) -> Result<()> {
        self.besteffort.set_idle(idle)?;
        // Leaving the idle class resets the weight to the kernel's default.
        if idle {
            Ok(())
        } else {
            self.besteffort.set_request(0)
        }
    }

    fn parent_of(&self, qos: Qos) -> &Cgroup {
        match qos {
            Qos::Guaranteed => &self.root,
            Qos::Burstable => &self.burstable,
            Qos::BestEffort => &self.besteffort,
        }
    }

    fn reweigh_burstable(&self) -> Result<()> {
        let pods = self.pods();
        let burstable = pods.values().filter(|pod| pod.qos() == Qos::Burstable);
        self.burstable
            .set_request(burstable.map(Pod::request_millis).sum())
    }

    fn pods(&self) -> MutexGuard<'_, HashMap<String, Pod>> {
        self.pods.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // A throttled process needs CPU time even to die.
        let _ = self.besteffort.set_quota(None);
        let _ = self.besteffort.set_idle(false);
        self.pods().values().for_each(Pod::end_loads);
        if let Err(error) = self.root.remove() {
            eprintln!(
                "warning: the cgroup {} is left behind: {error:#}",
                self.name
            );
        }
    }
}
