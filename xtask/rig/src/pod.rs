//! A scratch pod: a pod's cgroup with one container cgroup below it, in which loads run.
//!
//! Pods are created and removed through their [`Tree`](crate::Tree).

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::cgroup::Cgroup;
use crate::ids::random_container_id;
use crate::load::Load;
use crate::running::{RunningLoad, SharedChild};

/// A Kubernetes quality-of-service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// A handle to a scratch pod. Dropping a handle does not remove the pod.
#[derive(Clone, Debug)]
pub struct Pod {
    uid: String,
    qos: Qos,
    request_millis: u64,
    cgroup: Cgroup,
    container: Cgroup,
    /// The loads that were started in the pod, which must be killed before it can be removed.
    loads: Arc<Mutex<Vec<SharedChild>>>,
}

impl Pod {
    pub(crate) fn create(
        parent: &Cgroup,
        uid: String,
        qos: Qos,
        request_millis: u64,
    ) -> Result<Self> {
        let cgroup = parent.child(&format!("pod{uid}"));
        let container = cgroup.child(&random_container_id()?);

        cgroup.create(request_millis)?;
        container.create(request_millis)?;

        Ok(Self {
            uid,
            qos,
            request_millis,
            cgroup,
            container,
            loads: Arc::default(),
        })
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub(crate) fn qos(&self) -> Qos {
        self.qos
    }

    pub(crate) fn request_millis(&self) -> u64 {
        self.request_millis
    }

    /// Returns the pod's directory under the CPU controller.
    pub fn cpu_dir(&self) -> &Path {
        self.cgroup.cpu_dir()
    }

    /// Returns the container's directory under the CPU controller.
    pub fn container_dir(&self) -> &Path {
        self.container.cpu_dir()
    }

    /// Returns the container's directory in each of the CPU hierarchies.
    pub fn container_dirs(&self) -> Vec<PathBuf> {
        self.container
            .dirs()
            .into_iter()
            .map(PathBuf::from)
            .collect()
    }

    /// Returns the pod's CPU time, by the kernel's own accounting.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.cgroup.cpu_time()
    }

    /// Tells whether the pod's own cgroup is in the scheduler's idle class.
    pub fn is_idle(&self) -> Result<bool> {
        self.cgroup.is_idle()
    }

    /// Returns the quota of the pod's own cgroup, in millicores.
    pub fn quota(&self) -> Result<Option<u64>> {
        self.cgroup.quota()
    }

    /// Returns the CPU burst of the pod's cgroup and then of its container's, in microseconds.
    pub fn bursts(&self) -> Result<[u64; 2]> {
        Ok([self.cgroup.burst_micros()?, self.container.burst_micros()?])
    }

    /// Sets a CPU limit in millicores on the pod and its container, as kubelet does.
    pub fn set_limit(&self, millis: Option<u64>) -> Result<()> {
        // On v1 a child's quota may never exceed its parent's, even for a moment.
        self.container.set_quota(None)?;
        self.cgroup.set_quota(millis)?;
        self.container.set_quota(millis)
    }

    /// Starts a load in the container, and returns once it has joined the cgroup.
    pub fn spawn(&self, load: Load) -> Result<RunningLoad> {
        let running = RunningLoad::start(&self.container, &load)?;
        self.loads().push(running.child());
        Ok(running)
    }

    /// Starts a load that is pinned to one CPU.
    ///
    /// `cpu_index` counts only the CPUs that this process is allowed to use.
    pub fn spawn_pinned(&self, cpu_index: usize, load: Load) -> Result<RunningLoad> {
        // A process inherits its affinity from the thread that starts it, so pin a spare thread.
        thread::scope(|scope| {
            let starter = scope.spawn(|| {
                pin_current_thread(cpu_index)?;
                self.spawn(load)
            });
            starter
                .join()
                .map_err(|_| anyhow!("starting the load panicked"))?
        })
    }

    /// Adds an empty cgroup beside the container, like a real pod's sandbox, and returns its
    /// directory under the CPU controller.
    pub fn add_sandbox(&self) -> Result<PathBuf> {
        let sandbox = self.cgroup.child(&random_container_id()?);
        sandbox.create(0)?;
        Ok(sandbox.cpu_dir().to_owned())
    }

    /// Moves a process into the container. The caller must end it before the pod is removed.
    pub fn adopt(&self, pid: u32) -> Result<()> {
        self.container.adopt(pid)
    }

    pub(crate) fn kill_loads(&self) {
        for load in self.loads().drain(..) {
            load.kill();
        }
    }

    pub(crate) fn remove(&self) -> Result<()> {
        self.kill_loads();
        self.cgroup.remove()
    }

    fn loads(&self) -> MutexGuard<'_, Vec<SharedChild>> {
        self.loads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pin_current_thread(cpu_index: usize) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cpu = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .nth(cpu_index)
        .context("the machine has too few CPUs")?;

    let mut affinity = CpuSet::new();
    affinity.set(cpu);
    sched_setaffinity(None, &affinity).context("cannot pin the load to a CPU")
}
