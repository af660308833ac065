//! Volcano's watermarks: evict its best-effort pods above the high mark, and take no more until
//! both resources are down to the low one.

use std::time::Duration;

use super::{
    relief::{Relief, Short},
    rule::{Alarm, Facts, Need, Rule},
};
use crate::{
    model::{PerResource, Resource, Taint},
    policy::{self, EvictionCause, EvictionScope, NodePolicy, Sourced, VictimSelection},
};

/// Consecutive samples at or above the high mark that evict.
const SAMPLES: u32 = 6;
/// Time for a victim to go, and for the readings to show it.
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct WatermarksRule {
    streak: PerResource<u32>,
    /// The figures that tainted the node.
    tainted: Option<String>,
}

impl Rule for WatermarksRule {
    type Settings = policy::Watermarks;
    const TITLE: &str = "Watermarks";
    const TAINT: Taint = Taint::OfflineEvicting;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.watermarks
    }

    fn needs(&self, need: Need) -> bool {
        need == Need::PodMemory && self.streak.memory + 1 >= SAMPLES
    }

    fn judge(&mut self, facts: &Facts, rule: &Self::Settings) -> Option<Alarm> {
        let Facts { snapshot, load, .. } = *facts;
        let share = |each| load[each].map(|used| snapshot.share(each, used));
        self.streak = PerResource::from_fn(|each| match share(each) {
            Some(share) if share >= rule.high[each].0 => self.streak[each].saturating_add(1),
            _ => 0,
        });
        // Memory comes first, since it cannot be throttled.
        let short = Resource::ALL
            .into_iter()
            .rfind(|each| self.streak[*each] >= SAMPLES);
        let is_low = |each: Resource| share(each).is_some_and(|share| share <= rule.low[each].0);
        if let Some((each, used)) = short.and_then(|each| Some((each, load[each]?))) {
            let figures = snapshot.describe(each, used);
            self.tainted = Some(format!(
                "{figures}, at or above the high watermark of {}",
                rule.high[each]
            ));
        } else if Resource::ALL.into_iter().all(is_low) {
            self.tainted = None;
        }
        let victims = VictimSelection::in_scope(EvictionScope::VolcanoBestEffort);
        let relief = short.and_then(|each| {
            let short = if each == Resource::Cpu {
                Short::Cpu
            } else {
                Short::Memory
            };
            let excess = share(each)? - rule.high[each].0;
            let relief = Relief::new(EvictionCause::Watermark, short, excess, &victims);
            Some(Relief {
                cooldown: COOLDOWN,
                ..relief
            })
        });
        Some(Alarm {
            figures: self.tainted.clone()?,
            relief,
        })
    }
}
