//! The reserve: how far the CPU target is lowered, so that a pool survives the loss of a node or a
//! zone.
//!
//! A lost domain's traffic moves to the other pods within seconds, long before any node can be
//! added. Spare empty nodes are therefore no help, and only idle CPU on each surviving node is.

use std::collections::BTreeMap;

use crate::model::{FailureDomain, Reserve, Share, Survive};

/// The load that the surviving nodes may reach.
const MAX_LOAD_AFTER_LOSS: f64 = 0.95;
/// With fewer domains than this, a reserve costs so much that it has to be asked for.
pub const MIN_DOMAINS_FOR_AUTO: usize = 3;

/// One node's part of a pool's traffic.
#[derive(Clone, Copy, Debug)]
pub struct ReserveShare<'a> {
    pub zone: Option<&'a str>,
    /// Any amount that is in proportion to the traffic, such as the CPU that is requested.
    pub weight: f64,
}

/// Returns the reserve that a pool of these nodes keeps, if any.
///
/// Nothing can survive the loss of the only zone, so such a pool keeps a reserve for one node.
pub fn reserve_for(survive: Survive, nodes: &[ReserveShare]) -> Option<Reserve> {
    let mut zones: BTreeMap<&str, f64> = BTreeMap::new();
    for node in nodes {
        if let Some(zone) = node.zone {
            *zones.entry(zone).or_default() += node.weight;
        }
    }

    let domain = match survive {
        Survive::Auto if zones.len() >= MIN_DOMAINS_FOR_AUTO => FailureDomain::Zone,
        Survive::Auto if nodes.len() >= MIN_DOMAINS_FOR_AUTO => FailureDomain::Node,
        Survive::Zone if zones.len() > 1 => FailureDomain::Zone,
        Survive::Zone | Survive::Node if nodes.len() > 1 => FailureDomain::Node,
        Survive::Auto | Survive::Zone | Survive::Node | Survive::None => return None,
    };

    let weights = || nodes.iter().map(|node| node.weight);
    let largest = match domain {
        FailureDomain::Node => weights().fold(0.0, f64::max),
        FailureDomain::Zone => zones.into_values().fold(0.0, f64::max),
    };
    let lost_share = largest / weights().sum::<f64>().max(f64::MIN_POSITIVE);

    // Whole percents keep the target from moving with every pod.
    let percent = (100.0 * MAX_LOAD_AFTER_LOSS * (1.0 - lost_share) + 1e-9).floor();
    Some(Reserve {
        domain,
        max_cpu_target: Share::from_percent(percent),
    })
}
