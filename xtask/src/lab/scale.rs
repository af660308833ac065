//! `cargo xtask lab scale`

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use super::{Admission, Lab, Options};
use crate::cargo::cargo;
use crate::files::target;
use crate::helm::Helm;
use crate::run::Run;
use crate::sim;

/// Each has a lab of its own, which is no use afterwards.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Part {
    /// The controller, `status` and `doctor` beside 5,000 Nodes.
    Nodes,
    /// What confining the agents' token adds to an eviction.
    Evictions,
    /// 1,000 agents that ask the eviction budget at once.
    Storm,
}

pub(super) fn measure(parts: &[Part], plimsoll: &Path) -> Result<()> {
    for part in if parts.is_empty() {
        Part::value_variants()
    } else {
        parts
    } {
        let program = if matches!(part, Part::Storm) {
            sim::program()?
        } else {
            client()?
        };
        Lab::with_api_server(|lab| match part {
            Part::Nodes => lab.command(program).arg("nodes").arg(plimsoll).run(),
            Part::Evictions => lab.command(program).arg("evictions").run(),
            Part::Storm => lab
                .command(program)
                .args(["storm", "--kubeconfig"])
                .arg(lab.kubeconfig())
                .run(),
        })?;
    }
    Ok(())
}

impl Lab {
    /// Runs `job` in a lab of its own, of which only the API server is left running.
    pub(crate) fn with_api_server<T>(job: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let options = Options {
            admission: Admission::Webhook,
            install: false,
            ..Options::NO_GUEST
        };
        let lab = Self::up(options)?;
        let outcome = prepare(&lab).and_then(|()| job(&lab));
        lab.down()?;
        outcome
    }
}

/// Unoptimised, it would fall behind on its own handshakes.
fn client() -> Result<PathBuf> {
    cargo(&["build", "--release", "--bin=scale"]).run()?;
    Ok(target().join("release/scale"))
}

fn prepare(lab: &Lab) -> Result<()> {
    // Nothing else may use the cores, and these would busy themselves with the made-up nodes.
    let idle = ["kube-scheduler", "kube-controller-manager"];
    let mut daemons = lab
        .state
        .daemons
        .iter()
        .filter(|it| idle.iter().any(|name| it.name.starts_with(name)));
    daemons.try_for_each(|daemon| daemon.stop())?;
    lab.kubectl(&["create", "namespace", "plimsoll-system"])?;
    lab.kubectl(&["apply", "-f", "deploy/crds"])?;
    for name in [
        "webhook",
        "rbac",
        "agent",
        "confinement",
        "eviction-confinement",
    ] {
        lab.apply(&Helm::V4.template(&[&format!("--show-only=templates/{name}.yaml")])?)?;
    }
    Ok(())
}
