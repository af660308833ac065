//! `plimsoll doctor`

mod host;
mod installation;
mod local;
mod nodes;
mod pods;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{
    nodes::{Fleet, Patience, Selection},
    output::Output,
};
use plimsoll_cluster::Access;
use plimsoll_core::text::abbreviate_list;
use plimsoll_daemon::HostPaths;
use plimsoll_policy::InstallOptions;

/// How many of a finding's subjects the text names.
const NAMED: usize = 5;

type Text = &'static str;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    patience: Patience,
    /// Check this machine, with no API server; run it as root
    #[arg(long, conflicts_with = "selection")]
    local: bool,
    #[command(flatten, next_help_heading = "With --local")]
    host: HostPaths,
    #[command(flatten, next_help_heading = None)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warning,
    Ok,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    check: Text,
    message: String,
    fix: Text,
    /// The nodes, pods or objects that it is true of.
    subjects: Vec<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    /// Subjects with the same finding share one entry.
    fn add(&mut self, level: Level, check: Text, subject: &str, message: String, fix: Text) {
        let subjects = vec![subject.into()];
        match self
            .0
            .iter_mut()
            .find(|known| (known.check, &known.message) == (check, &message))
        {
            Some(known) => known.subjects.extend(subjects),
            None => self.0.push(Finding {
                level,
                check,
                message,
                fix,
                subjects,
            }),
        }
    }

    fn warn(&mut self, check: Text, subject: &str, message: impl Into<String>, fix: Text) {
        self.add(Level::Warning, check, subject, message.into(), fix);
    }

    fn fail(&mut self, check: Text, subject: &str, message: impl Into<String>, fix: Text) {
        self.add(Level::Error, check, subject, message.into(), fix);
    }

    fn ok(&mut self, check: Text, subject: &str, message: impl Into<String>) {
        self.add(Level::Ok, check, subject, message.into(), "");
    }
}

/// Says whether nothing worse than a warning was found.
pub(crate) async fn run(options: Options) -> Result<bool> {
    let mut findings = Findings::default();
    if options.local {
        local::check(&options.host, &mut findings);
    } else {
        let (deadline, client) = (options.patience.deadline(), options.access.connect().await?);
        let namespace = &options.access.namespace;
        let fleet = Fleet::read(&client, &options.selection, &options.access, deadline);
        let (fleet, pods, ()) = tokio::try_join!(
            fleet,
            pods::Sample::take(&client, deadline),
            installation::check(&client, namespace, &mut findings)
        )?;
        let install_options = InstallOptions::of(fleet.agents.values());
        installation::check_autoscaler(&client, &install_options, &mut findings).await;
        nodes::check(&fleet.nodes, &fleet.reports, &mut findings);
        pods.check(&install_options, &fleet.nodes, &mut findings);
    }
    let Findings(mut findings) = findings;
    findings.sort_by_key(|finding| finding.level);
    // Many nodes can name one workload.
    for finding in &mut findings {
        let mut seen = std::collections::BTreeSet::new();
        finding
            .subjects
            .retain(|subject| seen.insert(subject.clone()));
    }
    let healthy = findings.iter().all(|finding| finding.level != Level::Error);
    let lines: Vec<_> = findings.iter().flat_map(lines).collect();
    options
        .output
        .print(&json!({"healthy": healthy, "findings": findings}), &lines)?;
    Ok(healthy)
}

fn lines(
    Finding {
        level,
        check,
        message,
        fix,
        subjects,
    }: &Finding,
) -> Vec<String> {
    let level = format!("{level:?}").to_lowercase();
    let fix = (!fix.is_empty()).then(|| format!("{:9}fix: {fix}", ""));
    let line = format!(
        "{level:9}{check}: {message} ({})",
        abbreviate_list(subjects, NAMED)
    );
    [line].into_iter().chain(fix).collect()
}
