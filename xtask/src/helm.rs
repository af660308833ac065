//! Helm, and the chart.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::files::workspace;
use crate::run::Run;
use crate::tools;

/// The release, the chart and the namespace.
pub(crate) const TARGET: [&str; 3] = ["plimsoll", "deploy/chart", "--namespace=plimsoll-system"];

/// A major version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helm {
    V3,
    V4,
}

impl Helm {
    /// Always the same build, since the plain manifest is compared byte by byte.
    pub(crate) fn program(self) -> Result<PathBuf> {
        let version = if self == Self::V3 { "3.19.0" } else { "4.2.0" };
        Ok(tools::conda("helm", &["kubernetes-helm"], version)?.join("bin/helm"))
    }

    /// The chart as manifests, with no cluster.
    pub fn template(self, arguments: &[&str]) -> Result<String> {
        let mut helm = Command::new(self.program()?);
        helm.env("KUBECONFIG", "/dev/null")
            .current_dir(workspace())
            .arg("template")
            .args(TARGET);
        helm.args(arguments).read()
    }
}
