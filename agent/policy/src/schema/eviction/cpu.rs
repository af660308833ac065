//! The section `cpuSystemPressureEvictionConfig` of an `AdminQoSConfiguration`.
//!
//! The rule keeps a window of samples of CPU use and of the load average. Once enough of them reach
//! a lower bound the node is tainted, and at an upper bound a pod is evicted too.

use std::time::Duration;

use std::collections::BTreeMap;

use plimsoll_core::{
    model::Share,
    policy::{CpuPressure, EvictionScope},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::victims::{VictimFields, WorkloadScope};
use crate::{diagnostics::Diagnostics, json::UnknownFields};

const CPU_SECTION_PATH: &str = "spec.config.evictionConfig.cpuSystemPressureEvictionConfig";

const DEFAULT_UPPER_BOUND: f64 = 0.8;
const DEFAULT_BREACHING_SHARE: f64 = 0.8;
const DEFAULT_WINDOW_SAMPLES: i64 = 10;
const DEFAULT_COOLDOWN: &str = "300s";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct CpuEvictionSection {
    /// Default false.
    #[serde(rename = "enableCPUSystemPressureEviction")]
    enable: Option<bool>,
    /// The share of real allocatable CPU at which the node is tainted and a pod evicted. Default 0.8.
    #[schemars(range(min = 0, max = 1))]
    usage_upper_bound_ratio: Option<f64>,
    /// The share at which the node is only tainted. Default none.
    #[schemars(range(min = 0, max = 1))]
    usage_lower_bound_ratio: Option<f64>,
    /// The 1-minute load average for each CPU at which a pod is evicted. Default none.
    #[schemars(range(min = 0, max = 100))]
    load_upper_bound_ratio: Option<f64>,
    /// The load at which the node is only tainted. Default none.
    #[schemars(range(min = 0, max = 100))]
    load_lower_bound_ratio: Option<f64>,
    /// Leave pods with exclusive cores, and their cores, out of the rule. Default false.
    #[serde(rename = "checkCPUManager")]
    check_cpu_manager: Option<bool>,
    /// How many of the latest samples, 5 seconds apart, count. Default 10.
    #[schemars(range(min = 1, max = 1000))]
    metric_ring_size: Option<i64>,
    /// The share of those samples that must reach a bound. Default 0.8.
    #[schemars(range(min = 0.01, max = 1))]
    threshold_met_percentage: Option<f64>,
    /// The least time between two evictions. Default 300s.
    eviction_cool_down_time: Option<String>,
    /// Seconds that an evicted pod gets to stop. By default, and at 0 or less, its own period.
    grace_period: Option<i64>,
    /// The order of victims, from qos.pod, native.qos.pod, priority.pod and label.KEY.
    eviction_ranking_metrics: Option<Vec<String>>,
    /// The values of each label.KEY. Pods with a later value go first.
    #[serde(rename = "RankingLabels")]
    ranking_labels: Option<BTreeMap<String, Vec<String>>>,
    /// With declaredEvictable, only pods annotated katalyst.kubewharf.io/evictable=true.
    pub eviction_workload_scope: Option<WorkloadScope>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl CpuEvictionSection {
    /// Returns the rule, if it is on. The fields are validated even if it is off.
    pub(super) fn parse(
        &self,
        scope: EvictionScope,
        diagnostics: &mut Diagnostics,
    ) -> Option<CpuPressure> {
        diagnostics.record_unknown(CPU_SECTION_PATH, &self.unknown);

        let upper_bound = diagnostics.check_range(
            &path_of("usageUpperBoundRatio"),
            self.usage_upper_bound_ratio.unwrap_or(DEFAULT_UPPER_BOUND),
            0.0..=1.0,
        );
        let lower_bound = diagnostics.check_range(
            &path_of("usageLowerBoundRatio"),
            self.usage_lower_bound_ratio.unwrap_or(0.0),
            0.0..=1.0,
        );
        let breaching_share = diagnostics.check_range(
            &path_of("thresholdMetPercentage"),
            self.threshold_met_percentage
                .unwrap_or(DEFAULT_BREACHING_SHARE),
            0.01..=1.0,
        );
        check_usage_bounds(lower_bound, upper_bound, diagnostics);

        let load_upper_bound = diagnostics.check_range(
            &path_of("loadUpperBoundRatio"),
            self.load_upper_bound_ratio.unwrap_or(0.0),
            0.0..=100.0,
        );
        let load_lower_bound = diagnostics.check_range(
            &path_of("loadLowerBoundRatio"),
            self.load_lower_bound_ratio.unwrap_or(0.0),
            0.0..=100.0,
        );

        let window = diagnostics.check_range(
            &path_of("metricRingSize"),
            self.metric_ring_size.unwrap_or(DEFAULT_WINDOW_SAMPLES),
            1..=1000,
        );
        let cooldown = diagnostics.parse_duration(
            &path_of("evictionCoolDownTime"),
            self.eviction_cool_down_time
                .as_deref()
                .unwrap_or(DEFAULT_COOLDOWN),
        )?;

        let victims = self.victim_fields(scope).parse(
            &path_of("evictionRankingMetrics"),
            self.eviction_ranking_metrics.as_deref(),
            diagnostics,
        );

        if self.enable != Some(true) {
            return None;
        }
        Some(CpuPressure {
            // Without an upper bound, the whole rule is off.
            upper_bound: unless_zero(upper_bound)?,
            lower_bound: unless_zero(lower_bound),
            load_upper_bound: unless_zero(load_upper_bound),
            load_lower_bound: unless_zero(load_lower_bound),
            shared_cores_only: self.check_cpu_manager.unwrap_or(false),
            needs_overcommit: false,
            needs_destination: false,
            min_pod_age: Duration::ZERO,
            counts_as_move: false,
            window: window.try_into().ok()?,
            min_breaching_share: Share(breaching_share),
            cooldown,
            victims,
        })
    }

    fn victim_fields(&self, scope: EvictionScope) -> VictimFields<'_> {
        VictimFields {
            scope,
            grace_seconds: self.grace_period,
            reclaimed_grace_seconds: None,
            ranking_labels: self.ranking_labels.as_ref(),
        }
    }
}

fn check_usage_bounds(lower: f64, upper: f64, diagnostics: &mut Diagnostics) {
    if upper == 0.0 {
        let problem = "0 turns CPU eviction and its taint off";
        diagnostics.warn(&path_of("usageUpperBoundRatio"), problem);
    } else if lower > upper {
        let problem = format!("{lower} is above the upper bound; write at most {upper}");
        diagnostics.error(&path_of("usageLowerBoundRatio"), problem);
    }
}

/// Converts a bound, of which zero means that there is none.
fn unless_zero(bound: f64) -> Option<Share> {
    (bound > 0.0).then_some(Share(bound))
}

fn path_of(field: &str) -> String {
    format!("{CPU_SECTION_PATH}.{field}")
}
