//! The check that Plimsoll has left nothing behind after a release or an uninstall.

use anyhow::{Result, ensure};
use xtask::lab::{Admission, NODE};

use crate::{Cluster, NAMESPACE};

/// Parts of the keys of every annotation, taint and resource that Plimsoll puts on a Node.
const NODE_KEY_FRAGMENTS: [&str; 4] = ["plimsoll", "katalyst", "volcano", "batch-"];

/// The real CPU capacity of a guest.
const GUEST_MILLICORES: u64 = 2000;

impl Cluster {
    /// Fails if anything of Plimsoll's remains on the Node, in the guest or in the API server.
    pub fn has_no_trace(&self) -> Result<()> {
        self.check_node_is_restored()?;
        self.check_guest_is_restored()?;
        self.check_admission_is_removed()?;
        self.check_runtime_objects_are_removed()?;
        self.check_policies_are_kept_without_status()
    }

    fn check_node_is_restored(&self) -> Result<()> {
        let mut object = self.get(&format!("node {NODE}"))?;

        // What kubectl has recorded of a test's own `apply` is not Plimsoll's.
        let annotations = &mut object["metadata"]["annotations"];
        annotations["kubectl.kubernetes.io/last-applied-configuration"].take();

        let text = format!(
            "{}{}{}",
            object["metadata"]["annotations"], object["spec"], object["status"]["capacity"]
        );
        for fragment in NODE_KEY_FRAGMENTS {
            ensure!(!text.contains(fragment), "{text}");
        }

        let status = self.node()?.status;
        ensure!(status.capacity.cpu.0 == GUEST_MILLICORES, "{status:?}");
        Ok(())
    }

    /// Checks for limits on best-effort cgroups, eBPF programs and maps, and state files.
    fn check_guest_is_restored(&self) -> Result<()> {
        let best_effort = self.best_effort_dir();
        let quota_file = self.quota_file().name;

        // The reload makes systemd write out any limit that it still remembers for a slice.
        let leftovers = self.exec(&format!(
            "systemctl daemon-reload; \
             find {best_effort} -name {quota_file} -o -name cpu.idle -o -name memory.max \
             | xargs grep -vE '^(max|0$|-1$)'; \
             (bpftool prog show; bpftool map show) | grep plimsoll; \
             ls -A /var/lib/plimsoll"
        ))?;
        ensure!(leftovers.is_empty(), "{leftovers}");
        Ok(())
    }

    fn check_admission_is_removed(&self) -> Result<()> {
        let mut kinds = String::from("mutatingwebhookconfigurations");
        if self.options().admission == Admission::Policy {
            kinds.push_str(",mutatingadmissionpolicies,mutatingadmissionpolicybindings");
        }

        let objects = self.run(&format!("get {kinds} -o name"))?;
        ensure!(objects.is_empty(), "{objects}");
        Ok(())
    }

    /// Checks for the Leases and ConfigMaps that Plimsoll creates as it runs.
    fn check_runtime_objects_are_removed(&self) -> Result<()> {
        // These ConfigMaps are the chart's own, and go with the chart as the roles do.
        let not_from_chart = "--field-selector=metadata.name!=plimsoll-cluster-autoscaler,\
                              metadata.name!=plimsoll-pools,metadata.name!=plimsoll-pool-history";

        let objects = self.run(&format!(
            "get leases,configmaps -n {NAMESPACE} -o name {not_from_chart}"
        ))?;
        ensure!(!objects.contains("plimsoll"), "{objects}");
        Ok(())
    }

    /// Checks that the user's policies remain, without the annotation and the status that Plimsoll
    /// gave them.
    fn check_policies_are_kept_without_status(&self) -> Result<()> {
        let policies = self
            .get("noc,aqc,kcc,cop,nsc,bap --all-namespaces")?
            .to_string();

        ensure!(policies.contains("NodeOvercommitConfig"), "{policies}");
        ensure!(!policies.contains("last-good"), "{policies}");
        ensure!(!policies.contains("matchedNodes"), "{policies}");
        Ok(())
    }
}
