//! `plimsoll validate`: checks the policies and NodeOverlays in files, or in the cluster.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use plimsoll_cluster::{self as cluster, Access, PolicyWatch};
use plimsoll_policy::{Document, Overlay, PolicySet, PolicySettings, ValidationReport, files};
use serde_json::json;

use crate::{input, output::Output};

/// The arguments of `plimsoll validate`.
#[derive(clap::Args)]
pub(crate) struct ValidateOptions {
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

/// Prints the result of the checks, and returns whether everything is valid.
pub(crate) async fn run(options: ValidateOptions) -> Result<bool> {
    let validation = if options.files.is_empty() {
        Validation::of_cluster(&options.access, options.settings).await?
    } else {
        Validation::of_files(&options.files, options.settings)?
    };

    let is_valid = validation.is_valid();
    let result = json!({
        "valid": is_valid,
        "policies": validation.policies,
        "errors": validation.other_errors,
        "skipped": validation.skipped,
    });
    options.output.print(&result, &validation.lines())?;
    Ok(is_valid)
}

/// The result of checking a set of objects.
struct Validation {
    policies: Vec<ValidationReport>,
    overlays: Vec<Overlay>,
    /// The errors that are no policy's: misspelled kinds, and then the overlays' errors.
    other_errors: Vec<String>,
    /// A message for each document that is not Plimsoll's to check.
    skipped: Vec<String>,
}

impl Validation {
    async fn of_cluster(access: &Access, settings: PolicySettings) -> Result<Self> {
        let client = access.connect().await?;
        let documents = cluster::list_documents(&client, &Overlay::api_resource(), "").await?;
        let policies = PolicyWatch::read(&client, settings).await?;

        let overlays = Overlay::among(&documents);
        Ok(Self {
            policies: policies.reports_without_nodes(),
            other_errors: overlays.iter().flat_map(input::overlay_errors).collect(),
            overlays,
            skipped: Vec::new(),
        })
    }

    fn of_files(paths: &[PathBuf], settings: PolicySettings) -> Result<Self> {
        let documents = files::read(paths)?;
        ensure!(
            !documents.is_empty(),
            "the files hold no objects; give -f a file with a policy"
        );

        let mut policies = PolicySet::new(settings);
        policies.load(&documents);

        let mut other_errors = Vec::new();
        let mut skipped = Vec::new();
        for skip_reason in documents.iter().filter_map(Document::skip_reason) {
            if skip_reason.is_error {
                other_errors.push(skip_reason.message);
            } else {
                skipped.push(skip_reason.message);
            }
        }

        let overlays = Overlay::among(&documents);
        other_errors.extend(overlays.iter().flat_map(input::overlay_errors));

        Ok(Self {
            policies: policies.reports_without_nodes(),
            overlays,
            other_errors,
            skipped,
        })
    }

    fn is_valid(&self) -> bool {
        self.other_errors.is_empty() && self.policies.iter().all(|report| report.errors.is_empty())
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();

        for report in &self.policies {
            let errors = report.error_lines();
            if errors.is_empty() {
                lines.push(format!("valid: {}", report.source));
            }
            for error in errors {
                lines.push(format!("error: {error}"));
            }
            for warning in report.warning_lines() {
                lines.push(format!("warning: {warning}"));
            }
        }

        for overlay in &self.overlays {
            if !overlay.errors.is_empty() {
                continue;
            }
            let name = format!("{} {}", Overlay::KIND, overlay.name);
            lines.push(format!("valid: {name}"));
            for path in &overlay.not_acted_on {
                lines.push(format!("warning: {name}: not acted on: {path}"));
            }
        }

        for error in &self.other_errors {
            lines.push(format!("error: {error}"));
        }
        for message in &self.skipped {
            lines.push(format!("skipped: {message}"));
        }

        if lines.is_empty() {
            lines.push("there are no policies".into());
        }
        lines
    }
}
