//! `plimsoll validate`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{input, output::Output};
use plimsoll_cluster as cluster;
use plimsoll_cluster::{Access, PolicyWatch};
use plimsoll_policy::{Overlay, PolicySet, PolicySettings, files};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A file or folder of policies, or - for standard input [default: the cluster's policies]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: PolicySettings,
}

pub(crate) async fn run(options: Options) -> Result<bool> {
    let mut skip_reasons = Vec::new();
    let (reports, overlays) = if options.files.is_empty() {
        let client = options.access.connect().await?;
        let overlays = cluster::list_documents(&client, &Overlay::api_resource(), "").await?;
        let set = PolicyWatch::read(&client, options.settings).await?;
        (set.reports_without_nodes(), Overlay::among(&overlays))
    } else {
        let documents = files::read(&options.files)?;
        ensure!(
            !documents.is_empty(),
            "the files hold no objects; give -f a file with a policy"
        );
        let mut set = PolicySet::new(options.settings);
        set.load(&documents);
        skip_reasons.extend(
            documents
                .iter()
                .filter_map(|document| document.skip_reason()),
        );
        (set.reports_without_nodes(), Overlay::among(&documents))
    };

    let mut lines = Vec::new();
    for report in &reports {
        let errors = report.error_lines();
        let warnings = report.warning_lines();
        if errors.is_empty() {
            lines.push(format!("valid: {}", report.source));
        }
        lines.extend(errors.iter().map(|error| format!("error: {error}")));
        lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    }
    for overlay in overlays.iter().filter(|overlay| overlay.errors.is_empty()) {
        let name = format!("{} {}", Overlay::KIND, overlay.name);
        lines.push(format!("valid: {name}"));
        let ignored = overlay.not_acted_on.iter();
        lines.extend(ignored.map(|path| format!("warning: {name}: not acted on: {path}")));
    }
    let (misspelt, skipped): (Vec<_>, Vec<_>) =
        skip_reasons.into_iter().partition(|each| each.is_error);
    let [mut errors, skipped] =
        [misspelt, skipped].map(|all| all.into_iter().map(|each| each.message).collect::<Vec<_>>());
    errors.extend(overlays.iter().flat_map(input::overlay_errors));
    lines.extend(errors.iter().map(|error| format!("error: {error}")));
    lines.extend(skipped.iter().map(|message| format!("skipped: {message}")));
    if lines.is_empty() {
        lines.push("there are no policies".into());
    }
    let valid = errors.is_empty() && reports.iter().all(|report| report.errors.is_empty());
    let result = json!({"valid": valid, "policies": reports, "errors": errors, "skipped": skipped});
    options.output.print(&result, &lines).map(|()| valid)
}
