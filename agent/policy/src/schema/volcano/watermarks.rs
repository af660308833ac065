//! The section `evictingConfig` of Volcano's ConfigMap.
//!
//! Each resource has two watermarks, in percent of real allocatable. Use that stays at the high one
//! taints the node and evicts Volcano's best-effort pods. The taint goes at the low ones.

use plimsoll_core::{
    model::{PerResource, Resource, Share},
    policy::Watermarks,
};
use serde::Deserialize;

use crate::{diagnostics::Diagnostics, json::UnknownFields, target::Target};

const DEFAULT_CPU: WatermarkPair = WatermarkPair { low: 30, high: 80 };
const DEFAULT_MEMORY: WatermarkPair = WatermarkPair { low: 30, high: 60 };

#[derive(Debug, Default, Deserialize)]
pub(super) struct EvictingSection {
    #[serde(rename = "evictingCPUHighWatermark")]
    cpu_high: Option<i32>,
    #[serde(rename = "evictingCPULowWatermark")]
    cpu_low: Option<i32>,
    #[serde(rename = "evictingMemoryHighWatermark")]
    memory_high: Option<i32>,
    #[serde(rename = "evictingMemoryLowWatermark")]
    memory_low: Option<i32>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl EvictingSection {
    pub(super) fn validate(&self, path: &str, diagnostics: &mut Diagnostics) {
        diagnostics.record_unknown(path, &self.unknown);

        if let Err(problem) = self.configured(Resource::Cpu).check() {
            diagnostics.error(&format!("{path}.evictingCPULowWatermark"), problem);
        }
        if let Err(problem) = self.configured(Resource::Memory).check() {
            diagnostics.error(&format!("{path}.evictingMemoryLowWatermark"), problem);
        }
    }

    pub(super) fn inherit(&mut self, base: &Self) {
        self.cpu_high = self.cpu_high.or(base.cpu_high);
        self.cpu_low = self.cpu_low.or(base.cpu_low);
        self.memory_high = self.memory_high.or(base.memory_high);
        self.memory_low = self.memory_low.or(base.memory_low);
    }

    /// Returns the watermarks of `target`, whose annotations override the section.
    ///
    /// If a resource's annotations are invalid, that is recorded, and both of them are ignored.
    pub(super) fn to_rule(&self, target: &Target, diagnostics: &mut Diagnostics) -> Watermarks {
        let pairs = PerResource::from_fn(|resource| {
            let configured = self.configured(resource);
            let overridden = configured.with_overrides(resource, target);
            diagnostics
                .ok_or_record(&annotation_key(resource, "*"), overridden)
                .unwrap_or(configured)
        });

        Watermarks {
            low: PerResource::from_fn(|resource| Share::from_percent(pairs[resource].low.into())),
            high: PerResource::from_fn(|resource| Share::from_percent(pairs[resource].high.into())),
        }
    }

    fn configured(&self, resource: Resource) -> WatermarkPair {
        match resource {
            Resource::Cpu => WatermarkPair {
                low: self.cpu_low.unwrap_or(DEFAULT_CPU.low),
                high: self.cpu_high.unwrap_or(DEFAULT_CPU.high),
            },
            Resource::Memory => WatermarkPair {
                low: self.memory_low.unwrap_or(DEFAULT_MEMORY.low),
                high: self.memory_high.unwrap_or(DEFAULT_MEMORY.high),
            },
        }
    }
}

/// The two watermarks of one resource, in percent.
#[derive(Clone, Copy)]
struct WatermarkPair {
    low: i32,
    high: i32,
}

impl WatermarkPair {
    fn check(self) -> Result<(), String> {
        let Self { low, high } = self;
        if 0 < low && low <= high {
            return Ok(());
        }
        Err(format!(
            "low is {low} and high is {high}; make both positive, and low at most high"
        ))
    }

    /// Replaces each watermark for which the node has an annotation, and checks the result.
    fn with_overrides(mut self, resource: Resource, target: &Target) -> Result<Self, String> {
        if let Some(text) = target.annotation(&annotation_key(resource, "low")) {
            self.low = parse_whole_percent(text)?;
        }
        if let Some(text) = target.annotation(&annotation_key(resource, "high")) {
            self.high = parse_whole_percent(text)?;
        }

        self.check()?;
        Ok(self)
    }
}

/// Returns the key of a Node annotation. `level` is `low` or `high`, or `*` in a message on both.
fn annotation_key(resource: Resource, level: &str) -> String {
    format!("volcano.sh/evicting-{resource}-{level}-watermark")
}

fn parse_whole_percent(text: &str) -> Result<i32, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not a whole percentage"))
}
