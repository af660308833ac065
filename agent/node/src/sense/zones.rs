//! Reads each NUMA node's free memory and watermarks from `/proc/zoneinfo`, which the `procfs` crate
//! does not parse.

use plimsoll_core::{
    decide::NumaNode,
    model::{Bytes, NumaId},
};

const ZONEINFO: &str = "/proc/zoneinfo";

/// Returns the machine's NUMA nodes, or none if the file cannot be read.
pub fn numa_nodes() -> Vec<NumaNode> {
    let text = std::fs::read_to_string(ZONEINFO).unwrap_or_default();
    let page_size = rustix::param::page_size() as u64;
    parse(&text, page_size).unwrap_or_default()
}

/// The section of the file for one zone of one NUMA node.
struct Zone<'a> {
    text: &'a str,
    page_size: u64,
}

impl Zone<'_> {
    fn node_id(&self) -> Option<NumaId> {
        let (id, _) = self.text.split_once(',')?;
        id.parse().ok().map(NumaId)
    }

    /// The size on the line that begins with `key`.
    fn size(&self, key: &str) -> Option<Bytes> {
        self.pages_to_bytes(self.rest_of_line(key)?)
    }

    /// The pages that the kernel keeps from allocations which could use a higher zone, as pods' can.
    fn protected(&self) -> Option<Bytes> {
        self.rest_of_line("protection: (")?
            .split([',', ')'])
            .filter_map(|pages| self.pages_to_bytes(pages))
            .max()
    }

    fn rest_of_line(&self, key: &str) -> Option<&str> {
        let mut lines = self.text.lines();
        lines.find_map(|line| line.trim_start().strip_prefix(key))
    }

    fn pages_to_bytes(&self, pages: &str) -> Option<Bytes> {
        let pages: u64 = pages.trim().parse().ok()?;
        Some(Bytes(pages.saturating_mul(self.page_size)))
    }
}

/// Adds up each node's zones, since a small node has all its memory in DMA32 and not in Normal.
/// Returns `None` if a zone lacks a value.
fn parse(text: &str, page_size: u64) -> Option<Vec<NumaNode>> {
    let mut nodes = Vec::<NumaNode>::new();

    for text in text.split("Node ").skip(1) {
        let zone = Zone { text, page_size };
        let id = zone.node_id()?;

        // A zone that is empty, or wholly protected, is of no use to pods.
        let managed = zone.size("managed ")?;
        let protected = zone.protected()?;
        if managed <= protected {
            continue;
        }

        if nodes.last().is_none_or(|node| node.id != id) {
            nodes.push(NumaNode {
                id,
                ..NumaNode::default()
            });
        }

        // A boost raises the watermarks against fragmentation, when memory is not short at all.
        let boost = zone.size("boost ").unwrap_or_default();
        let cache = zone.size("nr_zone_inactive_file ")? + zone.size("nr_zone_active_file ")?;

        let node = nodes.last_mut()?;
        node.total = node.total + managed;
        node.free = node.free + (zone.size("pages free ")? - protected);
        node.min = node.min + (zone.size("min ")? - boost);
        node.low = node.low + (zone.size("low ")? - boost);
        node.cache = node.cache + cache;
    }
    Some(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A zone's section, with 7 pages of cache.
    fn zone(node: u32, pages: [u64; 6]) -> String {
        let [managed, free, boost, min, low, protected] = pages;
        format!(
            "Node {node}, zone Any
  pages free     {free}
        boost    {boost}
        min      {min}
        low      {low}
        managed  {managed}
        protection: (0, 7, {protected})
      nr_zone_inactive_file 3
      nr_zone_active_file 4
"
        )
    }

    fn small_zone(node: u32) -> String {
        zone(node, [1000, 507, 0, 10, 20, 7])
    }

    #[test]
    fn sums_populated_zones_without_their_protected_pages_and_boost() {
        let zones = [
            zone(0, [3840, 3712, 0, 85, 106, 1495]),
            zone(0, [382_863, 30_000, 15_000, 23_510, 25_637, 7]),
            zone(0, [0, 0, 0, 32, 32, 0]),
            zone(1, [3840, 3840, 0, 85, 106, 90_000]),
            small_zone(1),
        ];

        let nodes = parse(&zones.concat(), 1).unwrap();

        let first = NumaNode {
            id: NumaId(0),
            total: Bytes(386_703),
            free: Bytes(32_210),
            min: Bytes(8595),
            low: Bytes(10_743),
            cache: Bytes(14),
        };
        let second = NumaNode {
            id: NumaId(1),
            total: Bytes(1000),
            free: Bytes(500),
            min: Bytes(10),
            low: Bytes(20),
            cache: Bytes(7),
        };
        assert_eq!(nodes, [first, second]);
    }

    #[test]
    fn a_missing_value_is_no_reading() {
        let without_free_pages = small_zone(0).replace("507", "");

        assert_eq!(parse(&without_free_pages, 1), None);
    }

    #[test]
    fn reads_this_kernels_file() {
        let nodes = numa_nodes();

        assert!(!nodes.is_empty());
        for node in nodes {
            assert!(node.min < node.low && node.low < node.total, "{node:?}");
        }
    }

    #[test]
    fn survives_fuzzing() {
        plimsoll_testing::fuzz::run_text(&small_zone(0), |text| parse(text, 4096).is_some());
    }
}
