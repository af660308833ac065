//! The `LeastAllocated` scoring strategy, which spreads pods by preferring the emptiest node.

use plimsoll_core::model::{Resource, Resources};

/// The percentage of CPU that is requested, plus that of memory. A full node has 200.
///
/// Each percentage is rounded down to a whole number, as in the scheduler, so that nodes which are
/// nearly alike tie.
pub fn allocated_percent(requested: Resources, allocatable: Resources) -> u64 {
    let percent = |resource| {
        let divisor = allocatable.get(resource).max(1.0);
        (100.0 * requested.get(resource) / divisor) as u64
    };
    percent(Resource::Cpu).saturating_add(percent(Resource::Memory))
}
