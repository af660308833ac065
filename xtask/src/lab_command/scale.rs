//! `cargo xtask lab scale`: measures Plimsoll at cluster sizes that guests cannot reach.
//!
//! A client program fills a bare API server with made-up objects, and prints the results. That
//! leaves the lab of no further use, so each measurement has its own.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use crate::cargo::{built, cargo};
use crate::lab::Lab;
use crate::run::Run;
use crate::sim;

/// A measurement that the command line can name.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Measurement {
    /// The controller, `status` and `doctor` beside 5,000 Nodes.
    Nodes,
    /// What confining the agents' token adds to an eviction.
    Evictions,
    /// 1,000 agents that ask the eviction budget at once.
    Storm,
}

/// Takes the `requested` measurements, or all if none is named. `plimsoll` is the binary whose
/// controller and commands are measured.
pub(super) fn run(requested: &[Measurement], plimsoll: &Path) -> Result<()> {
    let measurements = if requested.is_empty() {
        Measurement::value_variants()
    } else {
        requested
    };

    for &measurement in measurements {
        measure(measurement, plimsoll)?;
    }
    Ok(())
}

fn measure(measurement: Measurement, plimsoll: &Path) -> Result<()> {
    let client = match measurement {
        Measurement::Nodes | Measurement::Evictions => build_scale_client()?,
        Measurement::Storm => sim::program()?,
    };

    Lab::with_api_server(|lab| {
        let mut command = lab.command(client);
        match measurement {
            Measurement::Nodes => command.arg("nodes").arg(plimsoll),
            Measurement::Evictions => command.arg("evictions"),
            Measurement::Storm => command
                .args(["storm", "--kubeconfig"])
                .arg(lab.kubeconfig()),
        };
        command.run()
    })
}

/// Builds `tests/src/bin/scale`, and returns its path.
fn build_scale_client() -> Result<PathBuf> {
    // An unoptimized build would fall behind on its own TLS handshakes.
    cargo(&["build", "--release", "--bin=scale"]).run()?;
    Ok(built("release", "scale"))
}
