//! Decides when an autoscaled node may change its size.
//!
//! Each change taints the node for a few seconds, which an autoscaler may answer with a new node, or
//! by calling off a consolidation. So the nodes of a pool take turns, and rise only while the
//! controller allows it.

use std::time::Duration;

use crate::{
    decide::input::Snapshot,
    model::{Autoscaler, Moment, PoolState, Ratio, Resource, Resources, Taint},
    policy::Amplification,
};

/// The least time between two rises of a size that the node's own prediction sets.
const OWN_RISE_INTERVAL: Duration = Duration::from_hours(1);

/// The changes that may begin in this cycle.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) may_cut: bool,
    pub(super) may_rise: bool,
}

/// Remembers an autoscaled node's last change of size.
#[derive(Default)]
pub(super) struct PoolPacer {
    last_change: Option<LastChange>,
}

#[derive(Clone, Copy)]
struct LastChange {
    at: Moment,
    /// The size that the pool's ratio gave the node at that time.
    pool_size: Resources,
}

impl PoolPacer {
    /// Returns `None` for a node that follows no pool.
    pub(super) fn pace(&self, snapshot: &Snapshot, rule: &Amplification) -> Option<Pace> {
        let autoscaler = rule.autoscaler?;
        let pool = snapshot.pool.as_ref()?;
        let node = &snapshot.node;

        let is_turn = pool.turns.is_turn_of(&node.uid, snapshot.wall);
        let load = snapshot.load();
        let has_readings = Resource::ALL
            .into_iter()
            .all(|resource| load[resource].is_some() || pool.ratio[resource].value == Ratio::ONE);

        Some(Pace {
            // A node that is tainted anyway loses nothing by a cut.
            may_cut: is_turn || node.taints.contains(&Taint::Load),
            may_rise: is_turn
                && has_readings
                && pool.allows_rises_at(snapshot.wall)
                && self.rise_is_due(snapshot, pool, autoscaler),
        })
    }

    pub(super) fn record_change(&mut self, snapshot: &Snapshot) {
        let real = snapshot.node.real.allocatable;
        self.last_change = snapshot.pool.as_ref().map(|pool| LastChange {
            at: snapshot.now,
            pool_size: pool.allocatable_for(real),
        });
    }

    fn rise_is_due(&self, snapshot: &Snapshot, pool: &PoolState, autoscaler: Autoscaler) -> bool {
        let Some(last) = self.last_change else {
            return true;
        };
        let pool_size = pool.allocatable_for(snapshot.node.real.allocatable);

        autoscaler == Autoscaler::ClusterAutoscaler
            || !pool_size.fits_within(last.pool_size)
            || snapshot.now.since(last.at) >= OWN_RISE_INTERVAL
    }
}
