//! `plimsoll validate`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::Output;
use crate::{
    cluster::{self, Policies},
    policy::{PolicySet, Settings, files},
};

#[derive(clap::Args)]
pub struct Options {
    /// A file or folder of policies, or - for standard input [default: the cluster's policies]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut passed_over = Vec::new();
    let reports = if options.files.is_empty() {
        Policies::read(&cluster::connect().await?, options.settings).await?.reports()
    } else {
        let documents = files::read(&options.files)?;
        ensure!(!documents.is_empty(), "the files hold no objects; give -f a file with a policy");
        let mut set = PolicySet::new(options.settings);
        set.load(&documents);
        passed_over.extend(documents.iter().filter_map(|document| document.passed_over()));
        set.reports()
    };

    let mut lines = Vec::new();
    for report in &reports {
        let (errors, warnings) = report.messages();
        if errors.is_empty() {
            lines.push(format!("valid: {}", report.source));
        }
        lines.extend(errors.iter().map(|error| format!("error: {error}")));
        lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    }
    let (misspelt, skipped): (Vec<_>, Vec<_>) =
        passed_over.into_iter().partition(|each| each.is_error);
    let [errors, skipped] =
        [misspelt, skipped].map(|all| all.into_iter().map(|each| each.message).collect::<Vec<_>>());
    lines.extend(errors.iter().map(|error| format!("error: {error}")));
    lines.extend(skipped.iter().map(|message| format!("skipped: {message}")));
    if lines.is_empty() {
        lines.push("there are no policies".into());
    }
    let valid = errors.is_empty() && reports.iter().all(|report| report.errors.is_empty());
    options.output.print(
        &json!({"valid": valid, "policies": reports, "errors": errors, "skipped": skipped}),
        &lines,
    )?;
    Ok(if valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
