//! The section `spec.cpu` of a `ColocationPolicy`, which throttles best-effort pods.
//!
//! The agent gives all best-effort pods together a CPU quota: what online pods leave of a fixed
//! budget. The latency guard tightens that quota while online pods wait too long for a CPU.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use plimsoll_core::{
    model::{Millicores, quantity},
    policy::{DEFAULT_DELAY_TARGET, Throttling},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::diagnostics::Diagnostics;

// Volcano's ConfigMap has the same defaults.
pub(crate) const DEFAULT_THRESHOLD_PERCENT: f64 = 80.0;
pub(crate) const DEFAULT_JITTER_PERCENT: f64 = 1.0;
pub(crate) const DEFAULT_RECOVERY_PERCENT: f64 = 10.0;

/// The lowest floor. The kernel takes no quota under 1 ms in a period of 100 ms.
const MIN_FLOOR: Millicores = Millicores(10);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CpuSection {
    /// Default true.
    enabled: Option<bool>,
    /// The share of real allocatable CPU that all pods may use together. Default 80.
    #[schemars(range(min = 1, max = 100))]
    threshold_percent: Option<f64>,
    /// Whether to enforce thresholdPercent. The other settings apply either way. Defaults to true
    /// if thresholdPercent is set, or if online pods can preempt best-effort work on the node, as
    /// they can from Linux 6.12.
    fixed_budget: Option<bool>,
    /// Changes smaller than this share of the current quota are not written. Default 1.
    #[schemars(range(min = 0, max = 100))]
    jitter_percent: Option<f64>,
    /// One raise adds at most this share of the current quota. Default 10.
    #[schemars(range(min = 1, max = 1000))]
    recovery_percent: Option<f64>,
    /// The least quota, at least 10m. Default: the greater of 100m and 5% of real allocatable.
    #[schemars(with = "Option<Quantity>")]
    floor: Option<Value>,
    /// Runs best-effort pods in the kernel's idle class. By default only their root cgroup gets it,
    /// where that helps. True also puts it on each pod where the root cannot have it.
    idle_class: Option<bool>,
    /// Gives best-effort threads a longer time slice, so that online threads preempt them. Needs
    /// Linux 6.12. Default true.
    long_slice: Option<bool>,
    /// Tightens the quota while an online pod waits too long for a CPU.
    latency_guard: Option<LatencyGuardSection>,
}

// The section `spec.cpu.latencyGuard`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LatencyGuardSection {
    /// Default true.
    enabled: Option<bool>,
    /// The target for each online pod's run queue delay. At most 1 in 200 of its waits for a CPU
    /// may be longer. Default 2ms.
    target: Option<String>,
}

impl CpuSection {
    /// Returns the rule, if throttling is on. The fields are validated even if it is off.
    pub(super) fn parse(self, diagnostics: &mut Diagnostics) -> Option<Throttling> {
        let threshold = diagnostics.check_percent(
            "spec.cpu.thresholdPercent",
            self.threshold_percent.unwrap_or(DEFAULT_THRESHOLD_PERCENT),
            1.0..=100.0,
        );
        let recovery = diagnostics.check_percent(
            "spec.cpu.recoveryPercent",
            self.recovery_percent.unwrap_or(DEFAULT_RECOVERY_PERCENT),
            1.0..=1000.0,
        );
        let jitter = diagnostics.check_percent(
            "spec.cpu.jitterPercent",
            self.jitter_percent.unwrap_or(DEFAULT_JITTER_PERCENT),
            0.0..=100.0,
        );
        let floor = self.floor.and_then(|value| parse_floor(value, diagnostics));
        let delay_target = self.latency_guard.unwrap_or_default().parse(diagnostics);

        if self.enabled == Some(false) {
            return None;
        }

        let has_fixed_budget = self.fixed_budget.unwrap_or(true);
        Some(Throttling {
            threshold: has_fixed_budget.then_some(threshold),
            jitter,
            recovery,
            floor,
            idle_class: self.idle_class.unwrap_or(true),
            idle_class_is_explicit: self.idle_class == Some(true),
            long_slice: self.long_slice.unwrap_or(true),
            delay_target,
            budget_is_default: self.fixed_budget.is_none() && self.threshold_percent.is_none(),
        })
    }
}

/// Parses the lowest quota, which is a CPU quantity that may be written as a number.
fn parse_floor(value: Value, diagnostics: &mut Diagnostics) -> Option<Millicores> {
    let path = "spec.cpu.floor";
    let text = match value {
        Value::String(text) => text,
        unquoted => unquoted.to_string(),
    };

    let floor = diagnostics.ok_or_record(path, quantity::cpu(&text))?;
    if floor < MIN_FLOOR {
        let problem = format!("the kernel cannot enforce {floor}; write {MIN_FLOOR} or more");
        diagnostics.error(path, problem);
    }
    Some(floor)
}

impl LatencyGuardSection {
    /// Returns the length above which a wait for a CPU is long, if the guard is on.
    fn parse(self, diagnostics: &mut Diagnostics) -> Option<Duration> {
        let path = "spec.cpu.latencyGuard.target";
        let target = match self.target {
            Some(text) => diagnostics.parse_duration(path, &text)?,
            None => DEFAULT_DELAY_TARGET,
        };
        if target.is_zero() {
            let problem = "can never be met; write a duration above zero, such as 2ms";
            diagnostics.error(path, problem);
        }

        let is_enabled = self.enabled.unwrap_or(true);
        is_enabled.then_some(target)
    }
}
