//! The Helm versions that Plimsoll's chart is rendered and installed with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::files::workspace;
use crate::run::Run;
use crate::tools;

/// The name of the Helm release.
pub(crate) const RELEASE: &str = "plimsoll";
/// The chart's folder, relative to the root of the checkout.
pub(crate) const CHART: &str = "deploy/chart";
/// The flag that selects Plimsoll's namespace, for both Helm and kubectl.
pub(crate) const NAMESPACE_FLAG: &str = "--namespace=plimsoll-system";

/// A major version of Helm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helm {
    V3,
    V4,
}

impl Helm {
    /// Returns the path of the `helm` program, which is installed on first use.
    ///
    /// The version is pinned and `PATH` is ignored, since `deploy/plimsoll.yaml` is compared byte
    /// by byte with Helm's output.
    pub(crate) fn program(self) -> Result<PathBuf> {
        let version = match self {
            Self::V3 => "3.19.0",
            Self::V4 => "4.2.0",
        };
        let prefix = tools::conda_install("helm", &["kubernetes-helm"], version)?;
        Ok(prefix.join("bin/helm"))
    }

    /// Renders the chart by `helm template` with these extra arguments. No cluster is contacted.
    pub fn template(self, arguments: &[&str]) -> Result<String> {
        Command::new(self.program()?)
            .env("KUBECONFIG", "/dev/null")
            .current_dir(workspace())
            .args(["template", RELEASE, CHART, NAMESPACE_FLAG])
            .args(arguments)
            .read()
    }
}
