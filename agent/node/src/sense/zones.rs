//! Each NUMA node's free memory and watermarks. `procfs` does not read this file.

use plimsoll_core::{
    decide::NumaNode,
    model::{Bytes, NumaId},
};

const ZONEINFO: &str = "/proc/zoneinfo";

/// Empty if the file cannot be read.
pub fn numa_nodes() -> Vec<NumaNode> {
    let text = std::fs::read_to_string(ZONEINFO).unwrap_or_default();
    parse(&text, rustix::param::page_size() as u64).unwrap_or_default()
}

/// Sums every populated zone: a small node's memory is all in DMA32. Absent if a zone lacks a figure.
fn parse(text: &str, page: u64) -> Option<Vec<NumaNode>> {
    let mut nodes = Vec::<NumaNode>::new();
    for zone in text.split("Node ").skip(1) {
        let id = NumaId(zone.split_once(',')?.0.parse().ok()?);
        let after = |key: &str| {
            zone.lines()
                .find_map(|line| line.trim_start().strip_prefix(key))
        };
        let pages = |text: &str| {
            text.trim()
                .parse()
                .ok()
                .map(|pages: u64| Bytes(pages.saturating_mul(page)))
        };
        let figure = |key: &str| pages(after(key)?);
        let managed = figure("managed ")?;
        // The kernel keeps these pages from allocations that could use a higher zone, as pods' can.
        let protected = after("protection: (")?
            .split([',', ')'])
            .filter_map(pages)
            .max()?;
        if managed <= protected {
            continue;
        }
        // A boost raises the watermarks against fragmentation, when memory is not short at all.
        let boost = figure("boost ").unwrap_or_default();
        if nodes.last().is_none_or(|node| node.id != id) {
            nodes.push(NumaNode {
                id,
                ..NumaNode::default()
            });
        }
        let node = nodes.last_mut()?;
        node.total = node.total + managed;
        node.free = node.free + (figure("pages free ")? - protected);
        node.min = node.min + (figure("min ")? - boost);
        node.low = node.low + (figure("low ")? - boost);
        node.cache =
            node.cache + figure("nr_zone_inactive_file ")? + figure("nr_zone_active_file ")?;
    }
    Some(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn zone(node: u32, [managed, free, boost, min, low, protected]: [u64; 6]) -> String {
        format!(
            "Node {node}, zone Any\n  pages free     {free}\n        boost    {boost}\n        min      {min}\n        low      {low}
        managed  {managed}\n        protection: (0, 7, {protected})\n      nr_zone_inactive_file 3\n      nr_zone_active_file 4\n"
        )
    }

    #[test]
    fn sums_populated_zones_without_their_protected_pages_and_boost() {
        let zones = [
            zone(0, [3840, 3712, 0, 85, 106, 1495]),
            zone(0, [382_863, 30_000, 15_000, 23_510, 25_637, 7]),
            zone(0, [0, 0, 0, 32, 32, 0]),
            zone(1, [3840, 3840, 0, 85, 106, 90_000]),
            zone(1, [1000, 507, 0, 10, 20, 7]),
        ];
        let nodes = parse(&zones.concat(), 1).unwrap();
        let figures: Vec<_> = nodes
            .iter()
            .map(|node| [node.total, node.free, node.min, node.low, node.cache].map(|each| each.0))
            .collect();
        assert_eq!(
            figures,
            [[386_703, 32_210, 8595, 10_743, 14], [1000, 500, 10, 20, 7]]
        );
    }

    #[test]
    fn a_missing_figure_is_no_reading() {
        assert_eq!(
            parse(&zone(0, [1000, 507, 0, 10, 20, 7]).replace("507", ""), 1),
            None
        );
    }

    #[test]
    fn reads_this_kernels_file() {
        let nodes = numa_nodes();
        assert!(
            !nodes.is_empty()
                && nodes
                    .iter()
                    .all(|node| node.min < node.low && node.low < node.total),
            "{nodes:?}"
        );
    }

    #[test]
    fn survives_fuzzing() {
        plimsoll_testing::fuzz::run_text(&zone(0, [1000, 507, 0, 10, 20, 7]), |text| {
            parse(text, 4096).is_some()
        });
    }
}
