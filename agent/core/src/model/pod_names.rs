//! The names that controllers give a workload's pods.
//!
//! The metrics of cAdvisor name a pod but not its owner. Without kube-state-metrics, a workload's
//! past pods can therefore only be found by their names. Most controllers set a `generateName`,
//! called the *base* here, to which the API server appends five random characters.
//!
//! A name is written as a *template*, in which one placeholder stands for one character. That can
//! be truncated just as Kubernetes truncates the real name.

use std::{collections::BTreeSet, ops::RangeInclusive};

use super::Workload;

/// The API server truncates a `generateName` to this length, and then adds its random suffix.
const MAX_BASE_LENGTH: usize = 58;
/// No way of naming truncates a workload's name to less than this.
const MIN_KEPT_LENGTH: usize = 50;
/// The length of the hash of a Deployment's pod template. One hash in 40,000 is shorter, but so are
/// the words in names such as `web-db`.
const HASH_LENGTH: RangeInclusive<usize> = 6..=10;
/// Kubernetes draws random suffixes and hashes from this alphabet.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
/// The most digits that are expected in the index of a StatefulSet's or an indexed Job's pod.
const MAX_INDEX_DIGITS: usize = 6;

// The placeholders of a template. No name can contain them.
const DIGIT: char = '#';
const RANDOM: char = '?';

const RANDOM_SUFFIX: &str = "?????";
/// A CronJob names each Job by the minutes since 1970.
const SCHEDULED_TIME: &str = "########";

/// The names that one workload's pods can have.
pub struct PodNames {
    prefix: String,
    /// The templates of what can follow the prefix.
    endings: BTreeSet<String>,
}

impl PodNames {
    /// Returns `None` for a pod with no controller, whose name follows no rule.
    pub fn of(workload: &Workload) -> Option<Self> {
        let name = &workload.name;
        if !name.is_ascii() || workload.is_bare_pod() {
            return None;
        }

        let templates = match workload.kind.as_str() {
            "StatefulSet" => numbered(name),
            "Deployment" => generated(&deployment_bases(name)),
            "DaemonSet" | "ReplicaSet" => generated(&[format!("{name}-")]),
            "Job" => generated(&job_bases(name)),
            "CronJob" => generated(&job_bases(&format!("{name}-{SCHEDULED_TIME}"))),
            // Operators mostly imitate a StatefulSet or a ReplicaSet.
            _ => [numbered(name), generated(&[format!("{name}-")])].concat(),
        };

        let prefix = truncate(name, MIN_KEPT_LENGTH);
        let endings = templates
            .iter()
            .filter_map(|template| template.strip_prefix(prefix));
        Some(Self {
            prefix: prefix.into(),
            endings: endings.map(str::to_owned).collect(),
        })
    }

    /// The text with which every name begins.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Returns each [`prefix`](Self::prefix) that a workload of this pod could have, the longest
    /// first.
    pub fn possible_prefixes(pod_name: &str) -> impl Iterator<Item = &str> {
        let before_hyphens = pod_name.rmatch_indices('-').map(|(index, _)| index);
        let lengths = [MIN_KEPT_LENGTH].into_iter().chain(before_hyphens);
        lengths.filter_map(|length| pod_name.get(..length))
    }

    pub fn includes(&self, pod_name: &str) -> bool {
        let Some(ending) = pod_name.strip_prefix(&self.prefix) else {
            return false;
        };
        let mut templates = self.endings.iter();
        templates.any(|template| matches_template(ending, template))
    }

    /// A regular expression for the names. It begins with literal text, by which Prometheus finds
    /// series much faster.
    pub fn to_regex(&self) -> String {
        let endings: Vec<_> = self.endings.iter().map(|ending| to_regex(ending)).collect();
        format!("{}({})", self.prefix_regex(), endings.join("|"))
    }

    /// A regular expression for the [`prefix`](Self::prefix).
    pub fn prefix_regex(&self) -> String {
        to_regex(&self.prefix)
    }

    /// A regular expression for the names of the workload's own controllers: a Deployment's
    /// ReplicaSets, a CronJob's Jobs, or else the workload itself. It comes with their kind.
    pub fn controllers(workload: &Workload) -> (&str, String) {
        let name = to_regex(&workload.name);
        match workload.kind.as_str() {
            "Deployment" => {
                let (shortest, longest) = HASH_LENGTH.into_inner();
                let hash = format!("[{ALPHABET}]{{{shortest},{longest}}}");
                ("ReplicaSet", format!("{name}-{hash}"))
            }
            "CronJob" => ("Job", format!("{name}-{}", to_regex(SCHEDULED_TIME))),
            kind => (kind, name),
        }
    }
}

pub(super) fn looks_like_template_hash(text: &str) -> bool {
    HASH_LENGTH.contains(&text.len()) && text.chars().all(|letter| ALPHABET.contains(letter))
}

fn matches_template(text: &str, template: &str) -> bool {
    let matches = |(actual, expected): (char, char)| match expected {
        DIGIT => actual.is_ascii_digit(),
        RANDOM => ALPHABET.contains(actual),
        _ => actual == expected,
    };
    text.len() == template.len() && text.chars().zip(template.chars()).all(matches)
}

fn numbered(name: &str) -> Vec<String> {
    (1..=MAX_INDEX_DIGITS)
        .map(|digits| format!("{name}-{}", placeholders(DIGIT, digits)))
        .collect()
}

fn generated(bases: &[String]) -> Vec<String> {
    bases
        .iter()
        .map(|base| format!("{}{RANDOM_SUFFIX}", truncate(base, MAX_BASE_LENGTH)))
        .collect()
}

/// A Deployment's pods are named after their ReplicaSet, which adds a hash of varying length.
fn deployment_bases(deployment: &str) -> Vec<String> {
    HASH_LENGTH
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
            RANDOM => regex += &format!("[{ALPHABET}]{{{count}}}"),
            '.' => regex += &r"\.".repeat(count),
            _ => regex.extend(run),
        }
    }
    regex
}

#[cfg(test)]
mod tests {
    use super::*;

    fn includes(workload: &str, pod_name: &str) -> bool {
        let names = PodNames::of(&workload.parse().unwrap()).unwrap();
        let is_found = PodNames::possible_prefixes(pod_name).any(|prefix| prefix == names.prefix());
        is_found && names.includes(pod_name)
    }

    #[test]
    fn a_workload_includes_the_pods_that_its_controller_names() {
        let long = "checkout-frontend-with-a-very-long-release-name-europe";
        let cases = [
            ("a/Deployment/web", "web-5d9c7b6f4d-x2k4q"),
            ("a/StatefulSet/db", "db-12"),
            ("a/DaemonSet/logs", "logs-x2k4q"),
            ("a/CronJob/backup", "backup-29970720-x2k4q"),
            ("a/CronJob/backup", "backup-29970720-17-x2k4q"),
            ("a/StrimziPodSet/kafka", "kafka-0"),
            (&format!("a/Deployment/{long}"), &format!("{long}-5d9x2k4q")),
        ];

        for (workload, pod_name) in cases {
            assert!(includes(workload, pod_name), "{pod_name}");
        }
    }

    #[test]
    fn a_workload_leaves_out_the_pods_of_one_whose_name_begins_alike() {
        let cases = [
            ("a/Deployment/api", "api-import-x2k4q"),
            ("a/Deployment/web", "web-db-x2k4q"),
            ("a/StatefulSet/db", "db-backup-1"),
            ("a/DaemonSet/logs", "logs-admin"),
        ];

        for (workload, pod_name) in cases {
            assert!(!includes(workload, pod_name), "{pod_name}");
        }
    }
}
