//! [`Workload`], a builder for the pods that tests run in the lab.

use serde_json::{Value, json};

/// The manifest of a busybox pod that runs a shell script, or of an object that owns such a pod.
///
/// The pod is in the namespace `default`, has its name as its `app` label, and has one container,
/// `main`. It is best-effort until it is given a request or a limit.
#[derive(Clone, Debug)]
pub struct Workload(pub Value);

impl Workload {
    /// Returns a pod that runs `script`.
    pub fn new(name: &str, script: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "default", "labels": {"app": name}},
            "spec": {
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                // Setting up a pod's network takes seconds in an emulated guest.
                "hostNetwork": true,
                "containers": [{
                    "name": "main",
                    "image": "localhost/busybox",
                    "imagePullPolicy": "IfNotPresent",
                    "command": ["sh", "-c", script],
                }],
            },
        }))
    }

    /// Returns a pod that only sleeps.
    pub fn idle(name: &str) -> Self {
        Self::new(name, "exec sleep 1000000")
    }

    /// Returns a pod that keeps this many CPUs busy.
    pub fn spinning(name: &str, cpus: usize) -> Self {
        let busy_loops = "while :; do :; done & ".repeat(cpus);
        Self::new(name, &format!("{busy_loops}wait"))
    }

    /// Returns a pod that holds this much anonymous memory.
    pub fn holding(name: &str, mib: u64) -> Self {
        // `dd` fills a buffer of that size, and then blocks on a pipe that nobody reads.
        let script = format!("dd if=/dev/zero bs={mib}M count=1 | sleep 1000000");
        Self::new(name, &script)
    }

    /// Returns a pod that keeps reading a sparse file, which fills the page cache as any data does.
    pub fn streaming(name: &str) -> Self {
        let script = "truncate -s 6G /hole; while dd if=/hole of=/dev/null bs=1M; do :; done";
        Self::new(name, script)
    }

    /// Returns a pod that runs a command from the guest's own disk, once.
    pub fn on_host(name: &str, command: &str) -> Self {
        let volumes = json!([{"name": "host", "hostPath": {"path": "/"}}]);
        let mounts = json!([{"name": "host", "mountPath": "/host"}]);

        Self::new(name, &format!("exec chroot /host {command}"))
            .with("spec restartPolicy", "Never")
            .with("spec volumes", volumes)
            .with("spec containers 0 volumeMounts", mounts)
    }

    /// Sets the value at `path`, as in `spec containers 0 name`. Spaces separate the path's parts,
    /// since keys can have dots and slashes. A number is an index into a list.
    #[must_use]
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let mut target = &mut self.0;
        for part in path.split(' ') {
            target = match part.parse::<usize>() {
                Ok(index) => &mut target[index],
                Err(_) => &mut target[part],
            };
        }

        *target = value.into();
        self
    }

    /// Sets a resource request of the pod's container.
    #[must_use]
    pub fn request(self, resource: &str, amount: &str) -> Self {
        let path = format!("spec containers 0 resources requests {resource}");
        self.with(&path, amount)
    }

    /// Sets a resource limit of the pod's container.
    #[must_use]
    pub fn limit(self, resource: &str, amount: &str) -> Self {
        let path = format!("spec containers 0 resources limits {resource}");
        self.with(&path, amount)
    }

    /// Adds the annotation that allows Plimsoll to evict the pod.
    #[must_use]
    pub fn evictable(self) -> Self {
        self.with(
            "metadata annotations katalyst.kubewharf.io/evictable",
            "true",
        )
    }

    /// Wraps the pod in a `Deployment` of one replica, or in a `DaemonSet`.
    ///
    /// The paths of [`Workload::with`] then start at the owner, so set the pod's fields first.
    #[must_use]
    pub fn owned_by(self, kind: &str) -> Self {
        let pod = self.0;
        let metadata = &pod["metadata"];
        let template = json!({
            "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
            "spec": pod["spec"],
        });

        Self(json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
            "spec": {"selector": {"matchLabels": metadata["labels"]}, "template": template},
        }))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Returns the first container of a pod that has no owner.
    pub fn container(&self) -> &Value {
        &self.0["spec"]["containers"][0]
    }
}
