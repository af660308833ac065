//! The section `memoryPressureEvictionConfig` of an `AdminQoSConfiguration`.
//!
//! The section holds two rules. One evicts from a single NUMA node that stays short of free memory,
//! and the other evicts when the whole node is about to run out.

use std::ops::RangeInclusive;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use plimsoll_core::{
    model::{Bytes, Share, quantity},
    policy::{EvictionScope, MemoryPressure, NumaPressure},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::victims::{VictimFields, WorkloadScope};
use crate::{
    diagnostics::Diagnostics,
    json::{LenientString, UnknownFields},
};

pub(super) const MEMORY_SECTION_PATH: &str =
    "spec.config.evictionConfig.memoryPressureEvictionConfig";

const DEFAULT_NUMA_CYCLES: u32 = 12;
const NUMA_CYCLES_RANGE: RangeInclusive<u32> = 1..=1000;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MemoryEvictionSection {
    /// Evict from a NUMA node that stays under its low watermark. Default true.
    enable_numa_level_eviction: Option<bool>,
    /// Evict when the node as a whole is about to run out. Default true.
    enable_system_level_eviction: Option<bool>,
    /// How many cycles of 5 seconds in a row a NUMA node must be short. Default 12.
    #[schemars(range(min = 1, max = 1000))]
    numa_free_below_watermark_times_threshold: Option<u32>,
    /// After how many of those cycles reclaimed_cores pods may already go. Default: no sooner.
    #[schemars(range(min = 1, max = 1000))]
    numa_free_below_watermark_times_reclaimed_threshold: Option<u32>,
    /// The share of the NUMA node's memory that a victim must hold. Default 0.005.
    #[schemars(range(min = 0, max = 1))]
    numa_victim_minimum_utilization_threshold: Option<f64>,
    /// The order of victims on a NUMA node. Default: QoS class, priority, memory there.
    numa_eviction_ranking_metrics: Option<Vec<String>>,
    /// The order of victims on the whole node. Default: QoS class, priority, memory.
    system_eviction_ranking_metrics: Option<Vec<String>>,
    /// Memory to keep available, such as 1Gi, if more than kubelet's eviction threshold.
    #[schemars(with = "Option<IntOrString>")]
    system_free_memory_threshold_minimum: Option<LenientString>,
    /// Seconds that a NUMA node's victim gets to stop. By default, and at 0 or less, its own period.
    grace_period: Option<i64>,
    /// The same for a reclaimed_cores pod. Default: gracePeriod.
    reclaimed_grace_period: Option<i64>,
    /// With declaredEvictable, only pods annotated katalyst.kubewharf.io/evictable=true.
    pub eviction_workload_scope: Option<WorkloadScope>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The rules of the section that are on.
pub(super) struct MemoryEvictionRules {
    pub numa: Option<NumaPressure>,
    pub whole_node: Option<MemoryPressure>,
}

impl MemoryEvictionSection {
    /// Returns the rules that are on. The fields of a rule are validated even if it is off.
    pub(super) fn parse(
        &self,
        scope: EvictionScope,
        diagnostics: &mut Diagnostics,
    ) -> MemoryEvictionRules {
        diagnostics.record_unknown(MEMORY_SECTION_PATH, &self.unknown);

        let victim_fields = VictimFields {
            scope,
            grace_seconds: self.grace_period,
            reclaimed_grace_seconds: self.reclaimed_grace_period,
            ranking_labels: None,
        };
        let numa = self.parse_numa_rule(&victim_fields, diagnostics);
        let whole_node = self.parse_whole_node_rule(&victim_fields, diagnostics);

        let numa_is_on = self.enable_numa_level_eviction.unwrap_or(true);
        let whole_node_is_on = self.enable_system_level_eviction.unwrap_or(true);
        MemoryEvictionRules {
            numa: numa_is_on.then_some(numa),
            whole_node: whole_node_is_on.then_some(whole_node),
        }
    }

    fn parse_numa_rule(
        &self,
        victim_fields: &VictimFields,
        diagnostics: &mut Diagnostics,
    ) -> NumaPressure {
        let mut victims = victim_fields.parse(
            &path_of("numaEvictionRankingMetrics"),
            self.numa_eviction_ranking_metrics.as_deref(),
            diagnostics,
        );
        if let Some(share) = self.numa_victim_minimum_utilization_threshold {
            let path = path_of("numaVictimMinimumUtilizationThreshold");
            victims.min_share = Share(diagnostics.check_range(&path, share, 0.0..=1.0));
        }

        let cycles = diagnostics.check_range(
            &path_of("numaFreeBelowWatermarkTimesThreshold"),
            self.numa_free_below_watermark_times_threshold
                .unwrap_or(DEFAULT_NUMA_CYCLES),
            NUMA_CYCLES_RANGE,
        );

        let reclaimed_cycles = self.numa_free_below_watermark_times_reclaimed_threshold;
        if let Some(reclaimed_cycles) = reclaimed_cycles {
            let path = path_of("numaFreeBelowWatermarkTimesReclaimedThreshold");
            diagnostics.check_range(&path, reclaimed_cycles, NUMA_CYCLES_RANGE);
        }

        NumaPressure {
            cycles,
            reclaimed_cycles,
            victims,
        }
    }

    fn parse_whole_node_rule(
        &self,
        victim_fields: &VictimFields,
        diagnostics: &mut Diagnostics,
    ) -> MemoryPressure {
        let victims = victim_fields.parse(
            &path_of("systemEvictionRankingMetrics"),
            self.system_eviction_ranking_metrics.as_deref(),
            diagnostics,
        );

        let mut min_free = Bytes(0);
        if let Some(LenientString(text)) = &self.system_free_memory_threshold_minimum {
            match quantity::memory(text) {
                Ok(amount) => min_free = amount,
                Err(problem) => {
                    diagnostics.error(&path_of("systemFreeMemoryThresholdMinimum"), problem);
                }
            }
        }

        MemoryPressure { min_free, victims }
    }
}

fn path_of(field: &str) -> String {
    format!("{MEMORY_SECTION_PATH}.{field}")
}
