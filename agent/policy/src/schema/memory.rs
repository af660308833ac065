//! `memoryPressureEvictionConfig` of an `AdminQoSConfiguration`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::victims::{Choice, WorkloadScope};
use crate::findings::{Findings, Other, Text};
use plimsoll_core::{
    model::{Share, quantity},
    policy::{EvictionScope, MemoryPressure, NumaPressure},
};

const SECTION: &str = "spec.config.evictionConfig.memoryPressureEvictionConfig";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MemoryConfig {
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
    #[schemars(with = "Option<k8s_openapi::apimachinery::pkg::util::intstr::IntOrString>")]
    system_free_memory_threshold_minimum: Option<Text>,
    /// Seconds that a NUMA node's victim gets to stop. By default, and at 0 or less, its own period.
    grace_period: Option<i64>,
    /// The same for a reclaimed_cores pod. Default: gracePeriod.
    reclaimed_grace_period: Option<i64>,
    /// With declaredEvictable, only pods annotated katalyst.kubewharf.io/evictable=true.
    pub eviction_workload_scope: Option<WorkloadScope>,
    #[serde(flatten)]
    other: Other,
}

impl MemoryConfig {
    pub(super) fn read(
        self,
        scope: EvictionScope,
        findings: &mut Findings,
    ) -> (Option<NumaPressure>, Option<MemoryPressure>) {
        let at = |field: &str| format!("{SECTION}.{field}");
        findings.ignore(SECTION, &self.other);
        let choice = Choice {
            scope,
            grace_period: self.grace_period,
            reclaimed_grace_period: self.reclaimed_grace_period,
            labels: None,
        };
        let (metrics, path) = (
            self.numa_eviction_ranking_metrics,
            at("numaEvictionRankingMetrics"),
        );
        let mut victims = choice.read(&path, metrics, findings);
        if let Some(share) = self.numa_victim_minimum_utilization_threshold {
            let path = at("numaVictimMinimumUtilizationThreshold");
            victims.min_share = Share(findings.within(&path, share, 0.0..=1.0));
        }
        let mut count = |field, cycles| findings.within(&at(field), cycles, 1..=1000);
        let cycles = self.numa_free_below_watermark_times_threshold.unwrap_or(12);
        let cycles = count("numaFreeBelowWatermarkTimesThreshold", cycles);
        let reclaimed_cycles = (self.numa_free_below_watermark_times_reclaimed_threshold)
            .map(|cycles| count("numaFreeBelowWatermarkTimesReclaimedThreshold", cycles));
        let numa = NumaPressure {
            cycles,
            reclaimed_cycles,
            victims,
        };

        let path = at("systemEvictionRankingMetrics");
        let victims = choice.read(&path, self.system_eviction_ranking_metrics, findings);
        let least_free = self
            .system_free_memory_threshold_minimum
            .and_then(|amount| {
                let path = at("systemFreeMemoryThresholdMinimum");
                quantity::memory(&amount.0)
                    .map_err(|problem| findings.error(&path, problem))
                    .ok()
            });
        let memory = MemoryPressure {
            min_free: least_free.unwrap_or_default(),
            victims,
        };
        (
            (self.enable_numa_level_eviction != Some(false)).then_some(numa),
            (self.enable_system_level_eviction != Some(false)).then_some(memory),
        )
    }
}
