//! Volcano's watermark rule.
//!
//! While CPU or memory use stays at or above the high watermark, the node is tainted and the pods
//! that Volcano calls best-effort are evicted. The taint stays until both resources are down to the
//! low watermark.

use std::time::Duration;

use super::{
    request::EvictionRequest,
    rule::{Alarm, OptionalReading, Rule},
};
use crate::{
    decide::{
        input::Snapshot,
        reason::{NodeUse, PressureReason},
    },
    model::{PerResource, Resource, Taint},
    policy::{EvictionCause, EvictionScope, NodePolicy, Sourced, VictimSelection, Watermarks},
};

/// A pod is evicted after this many samples in a row at or above the high watermark.
const SAMPLES_TO_EVICT: u32 = 6;
/// The time for a victim to go, and for the readings to show that.
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct WatermarksRule {
    /// How many samples in a row have been at or above the high watermark.
    streak: PerResource<u32>,
    /// Why the node is tainted, if it is.
    tainted_for: Option<PressureReason>,
}

impl Rule for WatermarksRule {
    type Settings = Watermarks;
    const TITLE: &str = "Watermarks";
    const TAINT: Taint = Taint::OfflineEvicting;

    fn settings(policy: &NodePolicy) -> Option<&Sourced<Watermarks>> {
        policy.watermarks.as_ref()
    }

    fn needs(&self, reading: OptionalReading) -> bool {
        let next_sample_may_evict = self.streak.memory + 1 >= SAMPLES_TO_EVICT;
        reading == OptionalReading::PodMemory && next_sample_may_evict
    }

    fn evaluate(&mut self, snapshot: &Snapshot, settings: &Watermarks) -> Option<Alarm> {
        let usage = PerResource::from_fn(|resource| NodeUse::of(snapshot, resource));

        for resource in Resource::ALL {
            let high = settings.high[resource];
            if usage[resource].is_some_and(|usage| usage.share() >= high.0) {
                self.streak[resource] = self.streak[resource].saturating_add(1);
            } else {
                self.streak[resource] = 0;
            }
        }

        // Memory comes first, since it cannot be throttled.
        let overloaded = [Resource::Memory, Resource::Cpu]
            .into_iter()
            .find(|resource| self.streak[*resource] >= SAMPLES_TO_EVICT)
            .and_then(|resource| usage[resource]);
        let is_low = |resource: Resource| {
            usage[resource].is_some_and(|usage| usage.share() <= settings.low[resource].0)
        };

        let mut eviction = None;
        if let Some(usage) = overloaded {
            let high = settings.high[usage.resource];
            self.tainted_for = Some(PressureReason::Watermark { usage, high });
            eviction = Some(eviction_request(usage.resource, usage.share() - high.0));
        } else if Resource::ALL.into_iter().all(is_low) {
            self.tainted_for = None;
        }

        Some(Alarm {
            reason: self.tainted_for.clone()?,
            eviction,
        })
    }
}

fn eviction_request(resource: Resource, excess: f64) -> EvictionRequest {
    let victims = VictimSelection::in_scope(EvictionScope::VolcanoBestEffort);
    EvictionRequest {
        cooldown: COOLDOWN,
        ..EvictionRequest::new(EvictionCause::Watermark, resource.into(), excess, &victims)
    }
}
