//! A pod's cgroup with one container, in which loads run.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::cgroup::Cgroup;
use crate::running::Process;
use crate::{Load, Running};

/// A Kubernetes quality-of-service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// A handle to a pod of a [`Tree`](crate::Tree). The pod outlives its handles.
#[derive(Clone, Debug)]
pub struct Pod {
    uid: String,
    qos: Qos,
    request_millis: u64,
    cgroup: Cgroup,
    container: Cgroup,
    loads: Arc<Mutex<Vec<Process>>>,
}

impl Pod {
    pub(crate) fn create(
        parent: &Cgroup,
        uid: String,
        qos: Qos,
        request_millis: u64,
    ) -> Result<Self> {
        let cgroup = parent.child(&format!("pod{uid}"));
        let container = cgroup.child(&random_hex(32)?);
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

    pub fn qos(&self) -> Qos {
        self.qos
    }

    pub fn request_millis(&self) -> u64 {
        self.request_millis
    }

    /// The pod's directory under the CPU controller.
    pub fn cpu_dir(&self) -> &Path {
        self.cgroup.cpu_dir()
    }

    /// The container's directory under the CPU controller.
    pub fn container_dir(&self) -> &Path {
        self.container.cpu_dir()
    }

    /// The pod's CPU time by the kernel's own accounting.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.cgroup.cpu_time()
    }

    /// Whether the pod's own cgroup is in the idle class.
    pub fn is_idle(&self) -> Result<bool> {
        self.cgroup.is_idle()
    }

    /// The quota of the pod's own cgroup, in millicores.
    pub fn quota(&self) -> Result<Option<u64>> {
        self.cgroup.quota()
    }

    /// Sets a CPU limit in millicores on the pod and its container, as kubelet does.
    pub fn set_limit(&self, millis: Option<u64>) -> Result<()> {
        // On v1 a child may never be above its parent, even for a moment.
        self.container.set_quota(None)?;
        self.cgroup.set_quota(millis)?;
        self.container.set_quota(millis)
    }

    /// Starts a load in the container, and returns once it has joined.
    pub fn spawn(&self, load: Load) -> Result<Running> {
        let running = Running::start(&self.container, &load)?;
        self.loads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(running.process());
        Ok(running)
    }

    /// The same, confined to one of the CPUs that this process may use, by its place among them.
    pub fn spawn_on(&self, place: usize, load: Load) -> Result<Running> {
        // A process inherits its affinity from the thread that starts it.
        let start = || {
            let (allowed, mut one) = (sched_getaffinity(None)?, CpuSet::new());
            let cpu = (0..CpuSet::MAX_CPU)
                .filter(|cpu| allowed.is_set(*cpu))
                .nth(place);
            one.set(cpu.context("the machine has too few CPUs")?);
            sched_setaffinity(None, &one).context("cannot pin the load to a CPU")?;
            self.spawn(load)
        };
        std::thread::scope(|scope| scope.spawn(start).join())
            .map_err(|_| anyhow!("starting the load panicked"))?
    }

    /// The CPU burst of the pod's cgroup and of its container's, in microseconds.
    pub fn bursts(&self) -> Result<[u64; 2]> {
        Ok([self.cgroup.burst()?, self.container.burst()?])
    }

    /// Adds an empty second child, as a pod's sandbox is. Returns its CPU directory.
    pub fn add_sandbox(&self) -> Result<PathBuf> {
        let sandbox = self.cgroup.child(&random_hex(32)?);
        sandbox.create(0)?;
        Ok(sandbox.cpu_dir().to_owned())
    }

    /// Moves a process into the container. The caller must end it before the pod goes.
    pub fn adopt(&self, pid: u32) -> Result<()> {
        self.container.adopt(pid)
    }

    pub(crate) fn end_loads(&self) {
        for load in self
            .loads
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .drain(..)
        {
            load.end();
        }
    }

    pub(crate) fn remove(&self) -> Result<()> {
        self.end_loads();
        self.cgroup.remove()
    }
}

/// Random bytes, as two hexadecimal digits each.
pub(crate) fn random_hex(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    File::open("/dev/urandom")
        .and_then(|mut file| file.read_exact(&mut buffer))
        .context("cannot read /dev/urandom")?;
    Ok(buffer.iter().map(|byte| format!("{byte:02x}")).collect())
}
