//! `cargo xtask lab scale`

use std::path::Path;

use anyhow::Result;

use super::{Admission, Driver, Kernel, Lab, Options};
use crate::cargo::cargo;
use crate::files::target;
use crate::helm::Helm;
use crate::run::Run;

/// Measures the controller in a lab of its own, which is no use afterwards.
pub(super) fn measure(controller: &Path) -> Result<()> {
    // Unoptimised, the client would fall behind on its own handshakes.
    cargo(&["build", "--release", "--bin=scale"]).run()?;

    let (driver, kernel, admission) = (Driver::Systemd, Kernel::V6_12, Admission::Webhook);
    let lab = Lab::up(Options { driver, kernel, admission, install: false })?;
    let outcome = (|| {
        // Nothing else may use the cores, and these would busy themselves with the made-up nodes.
        let idle = ["qemu", "kube-scheduler", "kube-controller-manager"];
        lab.state
            .daemons
            .iter()
            .filter(|daemon| idle.contains(&daemon.name.as_str()))
            .try_for_each(|daemon| daemon.stop())?;
        lab.kubectl(&["create", "namespace", "plimsoll-system"])?;
        lab.kubectl(&["apply", "-f", "deploy/crds"])?;
        lab.apply(&Helm::V4.template(&["--show-only=templates/webhook.yaml"])?)?;
        lab.command(target().join("release/scale")).arg(controller).run()
    })();
    lab.down()?;
    outcome
}
