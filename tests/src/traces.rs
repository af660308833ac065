//! What Plimsoll could leave behind.

use anyhow::{Result, ensure};
use xtask::lab::{Admission, NODE};

use crate::Cluster;

impl Cluster {
    /// Fails if the Node, the cgroups, the kernel, the state folder or a policy shows anything of Plimsoll's.
    pub fn has_no_trace(&self) -> Result<()> {
        let (mut object, node) = (self.get(&format!("node {NODE}"))?, self.node()?);
        object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"]
            .take();
        let parts = [
            &object["metadata"]["annotations"],
            &object["spec"],
            &object["status"]["capacity"],
        ];
        let text = parts.map(ToString::to_string).concat();
        ensure!(
            !["plimsoll", "katalyst", "volcano", "batch-"]
                .iter()
                .any(|name| text.contains(name)),
            "{text}"
        );
        ensure!(node.status.capacity.cpu.0 == 2000, "{:?}", node.status);

        let (root, quota) = (self.best_effort_dir(), self.quota_file().0);
        let found = self.exec(&format!(
            "systemctl daemon-reload; find {root} -name {quota} -o -name cpu.idle -o -name memory.max | xargs grep -vE '^(max|0$|-1$)'; \
             (bpftool prog show; bpftool map show) | grep plimsoll; ls -A /var/lib/plimsoll"
        ))?;
        ensure!(found.is_empty(), "{found}");

        let mut kinds = String::from("mutatingwebhookconfigurations");
        if self.options().admission == Admission::Policy {
            kinds += ",mutatingadmissionpolicies,mutatingadmissionpolicybindings";
        }
        let admission = self.run(&format!("get {kinds} -o name"))?;
        // This ConfigMap is the chart's own, and goes with the chart as the roles do.
        let others = "--field-selector=metadata.name!=plimsoll-cluster-autoscaler";
        let own = self.run(&format!(
            "get leases,configmaps -n plimsoll-system -o name {others}"
        ))?;
        ensure!(!own.contains("plimsoll"), "{own}");
        let policies = self
            .get("noc,aqc,kcc,cop,nsc,bap --all-namespaces")?
            .to_string();
        ensure!(
            admission.is_empty() && policies.contains("NodeOvercommitConfig"),
            "{admission}"
        );
        ensure!(
            !policies.contains("last-good") && !policies.contains("matchedNodes"),
            "{policies}"
        );
        Ok(())
    }
}
