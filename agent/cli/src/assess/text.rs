//! Lays out an assessment as text for a terminal.

use std::path::Path;

use plimsoll_offline::assess::{Assessment, IdleWorkload, PoolAssessment, SummaryItem};

use crate::output::{table, wrapped};

const IDLE_WORKLOADS_SHOWN: usize = 3;
/// The width of the left column, which holds each item's title.
const TITLE_WIDTH: usize = 16;
const WARNING_INDENT: usize = 2;

/// Returns each pool's result, the cluster's warnings, and what to do next.
pub(super) fn report_lines(assessment: &Assessment, policies_path: Option<&Path>) -> Vec<String> {
    let mut lines = wrapped(&assessment.source, 0);
    lines.push(String::new());
    for pool in &assessment.pools {
        lines.extend(pool_lines(pool));
        lines.push(String::new());
    }
    lines.extend(warning_lines(&assessment.warnings));
    lines.push(next_step(policies_path));
    lines
}

fn pool_lines(pool: &PoolAssessment) -> Vec<String> {
    let mut lines = wrapped(&pool.headline(), WARNING_INDENT);

    for SummaryItem { title, text } in pool.summary() {
        lines.extend(wrapped(&titled(title, &text), TITLE_WIDTH));
    }

    if !pool.idlest.is_empty() {
        let workloads = pool.idlest.iter().take(IDLE_WORKLOADS_SHOWN);
        let rows = table(IdleWorkload::HEADER, workloads.map(IdleWorkload::cells));
        for (index, row) in rows.iter().enumerate() {
            let title = if index == 0 { "Most idle" } else { "" };
            lines.push(titled(title, row));
        }
    }

    lines.extend(warning_lines(pool.further_warnings()));
    lines
}

fn titled(title: &str, text: &str) -> String {
    let indented_title = format!("  {title}");
    format!("{indented_title:TITLE_WIDTH$}{text}")
}

fn warning_lines(warnings: &[String]) -> Vec<String> {
    warnings
        .iter()
        .flat_map(|warning| wrapped(&format!("warning: {warning}"), WARNING_INDENT))
        .collect()
}

fn next_step(policies_path: Option<&Path>) -> String {
    match policies_path {
        Some(path) => format!(
            "Once Plimsoll is installed, `kubectl apply -f {}` tries this in observe mode.",
            path.display()
        ),
        None => {
            "--policies FILE writes the policies, in observe mode, and --html FILE a report.".into()
        }
    }
}
