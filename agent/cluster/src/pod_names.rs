//! The names that controllers give a workload's pods, as a regular expression for Prometheus.

use std::collections::BTreeSet;

use plimsoll_core::model::Workload;

/// The API server cuts a `generateName` to this length, and then adds its random end.
const MAX_BASE: usize = 58;
/// No way of naming cuts a workload's name shorter than this.
const NEVER_CUT: usize = 50;
const MAX_HASH_LENGTH: usize = 10;
const MAX_INDEX_DIGITS: usize = 6;

// In a template, each of these stands for one character. No name can contain them.
const DIGIT: char = '#';
const RANDOM: char = '?';
const RANDOM_END: &str = "?????";
/// A CronJob names each Job by the minutes since 1970.
const SCHEDULED_TIME: &str = "########";

/// Matches the names of the workload's pods. Absent for a kind whose naming is not known.
pub fn pod_pattern(workload: &Workload) -> Option<String> {
    let name = &workload.name;
    if !name.is_ascii() {
        return None;
    }
    let bases: Vec<String> = match workload.kind.as_str() {
        "StatefulSet" => return Some(format!("{}-[0-9]+", to_regex(name))),
        "Deployment" => (1..=MAX_HASH_LENGTH)
            .map(|length| format!("{name}-{}-", String::from(RANDOM).repeat(length)))
            .collect(),
        "DaemonSet" => vec![format!("{name}-")],
        "Job" => job_bases(name),
        "CronJob" => job_bases(&format!("{name}-{SCHEDULED_TIME}")),
        _ => return None,
    };

    // Prometheus finds series much faster when the pattern begins with literal text.
    let prefix = cut(name, NEVER_CUT);
    let ending = |base: &String| {
        let rest = cut(base, MAX_BASE).strip_prefix(prefix)?;
        Some(to_regex(&format!("{rest}{RANDOM_END}")))
    };
    let endings: BTreeSet<_> = bases.iter().filter_map(ending).collect();
    Some(format!(
        "{}({})",
        to_regex(prefix),
        Vec::from_iter(endings).join("|")
    ))
}

/// An indexed Job puts the index after its name, and shortens the name to keep the index whole.
fn job_bases(job: &str) -> Vec<String> {
    let mut bases = vec![format!("{job}-")];
    for digits in 1..=MAX_INDEX_DIGITS {
        let index = format!("-{}-", String::from(DIGIT).repeat(digits));
        bases.push(format!("{}{index}", cut(job, MAX_BASE - index.len())));
    }
    bases
}

fn cut(text: &str, length: usize) -> &str {
    text.get(..length).unwrap_or(text)
}

fn to_regex(template: &str) -> String {
    let characters: Vec<_> = template.chars().collect();
    let mut regex = String::new();
    for run in characters.chunk_by(|a, b| a == b) {
        let count = run.len();
        match run[0] {
            DIGIT => regex += &format!("[0-9]{{{count}}}"),
            RANDOM => regex += &format!("[bcdfghjklmnpqrstvwxz2456789]{{{count}}}"),
            '.' => regex += &r"\.".repeat(count),
            _ => regex.extend(run),
        }
    }
    regex
}
