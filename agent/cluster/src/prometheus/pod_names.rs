//! The names that controllers give a workload's pods, as a regular expression for Prometheus.
//!
//! The metrics of cAdvisor name a pod but not its owner, so a workload's past pods can only be
//! found by their names. Most controllers set a `generateName`, called the *base* here, to which
//! the API server appends five random characters.
//!
//! A base is first written as a *template*, in which one placeholder stands for one character. That
//! can be truncated just as Kubernetes truncates the real name, and is then turned into a regex.

use std::collections::BTreeSet;

use plimsoll_core::model::Workload;

/// The API server truncates a `generateName` to this length, and then adds its random suffix.
const MAX_BASE_LENGTH: usize = 58;
/// No way of naming truncates a workload's name to less than this.
const MIN_KEPT_LENGTH: usize = 50;
/// The longest hash of a Deployment's pod template.
const MAX_HASH_LENGTH: usize = 10;
/// The most digits that are expected in the index of an indexed Job's pod.
const MAX_INDEX_DIGITS: usize = 6;

// The placeholders of a template. No name can contain them.
const DIGIT: char = '#';
const RANDOM: char = '?';

const RANDOM_SUFFIX: &str = "?????";
/// A CronJob names each Job by the minutes since 1970.
const SCHEDULED_TIME: &str = "########";

/// A regex that matches the names of the workload's pods, or `None` if its naming is not known.
pub fn pod_pattern(workload: &Workload) -> Option<String> {
    let name = &workload.name;
    if !name.is_ascii() {
        return None;
    }

    let bases = match workload.kind.as_str() {
        "StatefulSet" => return Some(format!("{}-[0-9]+", to_regex(name))),
        "Deployment" => deployment_bases(name),
        "DaemonSet" => vec![format!("{name}-")],
        "Job" => job_bases(name),
        "CronJob" => job_bases(&format!("{name}-{SCHEDULED_TIME}")),
        _ => return None,
    };

    // Prometheus finds series much faster when the pattern begins with literal text.
    let prefix = truncate(name, MIN_KEPT_LENGTH);
    let mut endings = BTreeSet::new();
    for base in &bases {
        if let Some(rest) = truncate(base, MAX_BASE_LENGTH).strip_prefix(prefix) {
            endings.insert(to_regex(&format!("{rest}{RANDOM_SUFFIX}")));
        }
    }

    let alternatives = Vec::from_iter(endings).join("|");
    Some(format!("{}({alternatives})", to_regex(prefix)))
}

/// A Deployment's pods are named after their ReplicaSet, which adds a hash of varying length.
fn deployment_bases(deployment: &str) -> Vec<String> {
    (1..=MAX_HASH_LENGTH)
        .map(|length| format!("{deployment}-{}-", placeholders(RANDOM, length)))
        .collect()
}

/// An indexed Job puts the index after its name, and truncates the name to keep the index whole.
fn job_bases(job: &str) -> Vec<String> {
    let mut bases = vec![format!("{job}-")];
    for digits in 1..=MAX_INDEX_DIGITS {
        let index = format!("-{}-", placeholders(DIGIT, digits));
        let name = truncate(job, MAX_BASE_LENGTH - index.len());
        bases.push(format!("{name}{index}"));
    }
    bases
}

fn placeholders(placeholder: char, count: usize) -> String {
    String::from(placeholder).repeat(count)
}

fn truncate(text: &str, length: usize) -> &str {
    text.get(..length).unwrap_or(text)
}

fn to_regex(template: &str) -> String {
    let characters: Vec<_> = template.chars().collect();

    let mut regex = String::new();
    for run in characters.chunk_by(|left, right| left == right) {
        let count = run.len();
        match run[0] {
            DIGIT => regex += &format!("[0-9]{{{count}}}"),
            // Kubernetes draws random suffixes and hashes from this alphabet.
            RANDOM => regex += &format!("[bcdfghjklmnpqrstvwxz2456789]{{{count}}}"),
            '.' => regex += &r"\.".repeat(count),
            _ => regex.extend(run),
        }
    }
    regex
}
