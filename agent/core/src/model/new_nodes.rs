//! The table from which admission amplifies a Node as it is created.
//!
//! Cluster Autoscaler expects a new node to be as large as the old ones, and a later rise would need
//! a taint. Admission cannot resolve policies, so the controller does that for each combination of
//! labels that it has seen in an autoscaled pool, and lists the results in an annotation:
//!
//! ```text
//! 1
//! karpenter.sh/nodepool,kubernetes.io/os
//! karpenter.sh/nodepool=general,kubernetes.io/os=linux 1.75 1.25 4000 8589934592
//! ```
//!
//! The first line is the format's version, and the second the label keys that decide a node's pool.
//! Each other line has a node's labels under those keys, the ratios for CPU and memory, and the
//! millicores and bytes of the pool's largest pod. The format is no JSON because the chart's
//! `new-nodes.yaml` reads it in CEL.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{Bytes, Millicores, PerResource, Ratio, Resources, pool::pool_allocatable};

const FORMAT_VERSION: &str = "1";

/// The ratios of new nodes, by their labels.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NewNodeTable {
    pub label_keys: BTreeSet<String>,
    /// The entry for each combination of labels, as [`label_signature`] writes it.
    pub entries: BTreeMap<String, NewNodeEntry>,
}

/// How the new nodes of one pool are amplified.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewNodeEntry {
    pub ratio: PerResource<Ratio>,
    pub largest_pod: Resources,
}

/// Writes those of a node's labels that have one of `keys`, as `key=value,key=value`.
pub fn label_signature(keys: &BTreeSet<String>, labels: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = keys
        .iter()
        .filter_map(|key| Some(format!("{key}={}", labels.get(key)?)))
        .collect();
    pairs.join(",")
}

impl NewNodeTable {
    /// Returns `None` for text that is damaged, or of another version.
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        if lines.next()? != FORMAT_VERSION {
            return None;
        }

        Some(Self {
            label_keys: lines.next()?.split(',').map(String::from).collect(),
            entries: lines.map(parse_entry).collect::<Option<_>>()?,
        })
    }

    /// The allocatable that a new node with these labels starts with, if the table has its pool.
    pub fn allocatable_for(
        &self,
        labels: &BTreeMap<String, String>,
        real: Resources,
    ) -> Option<Resources> {
        let signature = label_signature(&self.label_keys, labels);
        let entry = self.entries.get(&signature)?;
        Some(pool_allocatable(real, entry.ratio, entry.largest_pod))
    }
}

fn parse_entry(line: &str) -> Option<(String, NewNodeEntry)> {
    let fields: Vec<_> = line.split(' ').collect();
    let [signature, cpu_ratio, memory_ratio, millicores, bytes] = fields[..] else {
        return None;
    };

    let entry = NewNodeEntry {
        ratio: PerResource {
            cpu: Ratio(cpu_ratio.parse().ok()?),
            memory: Ratio(memory_ratio.parse().ok()?),
        },
        largest_pod: Resources {
            cpu: Millicores(millicores.parse().ok()?),
            memory: Bytes(bytes.parse().ok()?),
        },
    };
    Some((signature.to_owned(), entry))
}

impl fmt::Display for NewNodeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.label_keys.iter().map(String::as_str).collect();
        write!(f, "{FORMAT_VERSION}\n{}", keys.join(","))?;

        for (signature, NewNodeEntry { ratio, largest_pod }) in &self.entries {
            write!(
                f,
                "\n{signature} {} {} {} {}",
                ratio.cpu.0, ratio.memory.0, largest_pod.cpu.0, largest_pod.memory.0
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "1\npool,spot\npool=a 1.75 1.25 4000 1024\npool=a,spot= 1.5 1 0 0";

    fn allocatable(labels: &[(&str, &str)], millicores: u64) -> Option<(u64, u64)> {
        let labels = labels.iter();
        let labels = labels.map(|(key, value)| (key.to_string(), value.to_string()));
        let real = Resources {
            cpu: Millicores(millicores),
            memory: Bytes(4096),
        };

        let table = NewNodeTable::parse(VERSION_1).unwrap();
        let amplified = table.allocatable_for(&labels.collect(), real)?;
        Some((amplified.cpu.0, amplified.memory.0))
    }

    #[test]
    fn a_node_is_found_by_the_labels_that_decide_its_pool_and_by_no_others() {
        let with_zone = [("pool", "a"), ("zone", "1")];
        assert_eq!(allocatable(&with_zone, 8000), Some((14_000, 5120)));

        let with_empty_value = [("pool", "a"), ("spot", "")];
        assert_eq!(allocatable(&with_empty_value, 8000), Some((12_000, 4096)));

        assert_eq!(allocatable(&[("pool", "b")], 8000), None);
    }

    #[test]
    fn a_machine_that_is_smaller_than_the_largest_pod_keeps_its_real_size() {
        assert_eq!(allocatable(&[("pool", "a")], 3999), Some((3999, 5120)));
    }

    #[test]
    fn the_text_survives_a_round_trip_and_other_versions_are_not_read() {
        let table = NewNodeTable::parse(VERSION_1).unwrap();
        assert_eq!(table.to_string(), VERSION_1);

        assert_eq!(NewNodeTable::parse(&VERSION_1.replacen('1', "2", 1)), None);
        assert_eq!(NewNodeTable::parse("1\npool\npool=a 1.75"), None);
    }
}
