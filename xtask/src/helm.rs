//! Helm, and the chart.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::files::workspace;
use crate::run::Run;
use crate::tools;

const VERSION: &str = "4.2.0";
/// The release, the chart and the namespace.
pub(crate) const TARGET: [&str; 3] = ["plimsoll", "deploy/chart", "--namespace=plimsoll-system"];

/// Always this version, since the plain manifest is compared byte by byte.
pub(crate) fn program() -> Result<PathBuf> {
    Ok(tools::conda("helm", &["kubernetes-helm"], VERSION)?.join("bin/helm"))
}

/// The chart as manifests, with no cluster.
pub(crate) fn template(arguments: &[&str]) -> Result<String> {
    let mut helm = Command::new(program()?);
    helm.env("KUBECONFIG", "/dev/null").current_dir(workspace()).arg("template").args(TARGET);
    helm.args(["--no-hooks", "--set=crds.install=false"]).args(arguments).read()
}
