//! Pods for the lab.

use serde_json::{Value, json};

/// A busybox pod that runs a shell script.
#[derive(Clone, Debug)]
pub struct Workload(pub Value);

impl Workload {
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

    pub fn idle(name: &str) -> Self {
        Self::new(name, "exec sleep 1000000")
    }

    /// Keeps this many CPUs busy.
    pub fn spinning(name: &str, loops: usize) -> Self {
        Self::new(name, &("while :; do :; done & ".repeat(loops) + "wait"))
    }

    /// Holds this much anonymous memory.
    pub fn holding(name: &str, mib: u64) -> Self {
        Self::new(
            name,
            &format!("dd if=/dev/zero bs={mib}M count=1 | sleep 1000000"),
        )
    }

    /// Runs a command from the guest's own disk, once.
    pub fn on_host(name: &str, command: &str) -> Self {
        Self::new(name, &format!("exec chroot /host {command}"))
            .with("spec restartPolicy", "Never")
            .with(
                "spec volumes",
                json!([{"name": "host", "hostPath": {"path": "/"}}]),
            )
            .with(
                "spec containers 0 volumeMounts",
                json!([{"name": "host", "mountPath": "/host"}]),
            )
    }

    /// Sets the value at a path whose parts are joined by spaces, as in `spec priority`.
    #[must_use]
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let mut at = &mut self.0;
        for part in path.split(' ') {
            at = match part.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[part],
            };
        }
        *at = value.into();
        self
    }

    #[must_use]
    pub fn request(self, resource: &str, amount: &str) -> Self {
        self.with(
            &format!("spec containers 0 resources requests {resource}"),
            amount,
        )
    }

    #[must_use]
    pub fn limit(self, resource: &str, amount: &str) -> Self {
        self.with(
            &format!("spec containers 0 resources limits {resource}"),
            amount,
        )
    }

    #[must_use]
    pub fn evictable(self) -> Self {
        self.with(
            "metadata annotations katalyst.kubewharf.io/evictable",
            "true",
        )
    }

    /// A `Deployment` of one replica, or a `DaemonSet`, of this pod.
    #[must_use]
    pub fn owned_by(self, kind: &str) -> Self {
        let Value::Object(mut pod) = self.0 else {
            return self;
        };
        let (metadata, spec) = (
            pod.remove("metadata").unwrap_or_default(),
            pod.remove("spec"),
        );
        Self(json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
            "spec": {
                "selector": {"matchLabels": metadata["labels"]},
                "template": {"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}, "spec": spec},
            },
        }))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }
}
