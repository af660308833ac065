//! `ColocationPolicy`: best-effort CPU, batch resources, and what is done for single pods.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Policy, protection};
use crate::{Settings, Target, findings::Findings, selector::LabelSelector};
use plimsoll_core::{
    model::{Millicores, PerResource, Share, quantity},
    policy::{Batch, Defaulted, Kind, PodProtection, Throttling, Watermarks},
};

pub(super) const THRESHOLD_PERCENT: f64 = 80.0;
pub(super) const JITTER_PERCENT: f64 = 1.0;
pub(super) const RECOVERY_PERCENT: f64 = 10.0;
pub(super) const BATCH_PERCENT: f64 = 60.0;
pub(super) const DELAY_TARGET: Duration = Duration::from_millis(2);
/// The kernel takes no quota under 1 ms in a period of 100 ms.
const LEAST_FLOOR: Millicores = Millicores(10);

/// Lets best-effort pods use what online pods leave idle, without slowing those down.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The nodes to govern. Default all.
    node_selector: Option<LabelSelector>,
    /// The highest priority wins, then the newest policy, then the later name. Default 0.
    priority: Option<i32>,
    /// Throttling of best-effort pods. On by default.
    cpu: Option<Cpu>,
    /// Offers kubernetes.io/batch-cpu and kubernetes.io/batch-memory. Off if left out.
    batch: Option<BatchShares>,
    /// Lets a container that is held at its CPU limit spend what it left unused. Off if left out.
    burst: Option<protection::Burst>,
    /// Reclaims best-effort pods' page cache before the kernel takes online pods'. Off if left out.
    cache_first: Option<protection::CacheFirst>,
    /// Gives an online pod whose waits for a CPU stay long an Event. On by default.
    slow_pods: Option<protection::SlowPods>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Cpu {
    /// Default true.
    enabled: Option<bool>,
    /// The share of real allocatable CPU that all pods may use together. Default 80.
    #[schemars(range(min = 1, max = 100))]
    threshold_percent: Option<f64>,
    /// False drops the threshold, and leaves the idle class and the latency guard. Default: true
    /// with a thresholdPercent, and else only where the best-effort root can be in the idle class.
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
    /// Runs best-effort pods in the kernel's idle class. Default true, but where the default budget
    /// is left out, only while the latency guard caps them.
    idle_class: Option<bool>,
    /// Tightens the quota while online pods wait too long for a CPU.
    latency_guard: Option<LatencyGuard>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LatencyGuard {
    /// Default true.
    enabled: Option<bool>,
    /// The mean wait for a CPU that online pods may see. Default 2ms.
    target: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct BatchShares {
    /// The share of unused CPU on offer. Default 60; 0 offers none.
    #[schemars(range(min = 0, max = 100))]
    cpu_percent: Option<f64>,
    /// The share of unused memory on offer. Default 60; 0 offers none.
    #[schemars(range(min = 0, max = 100))]
    memory_percent: Option<f64>,
    /// Turns the requests and limits of these pods into batch resources when they are created.
    convert: Option<protection::Pods>,
    /// Reports a batch pod that gets too little CPU. Off if left out.
    starvation: Option<protection::Starvation>,
}

/// The rules that a `ColocationPolicy` and Volcano's ConfigMap compete for as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub throttling: Option<Throttling>,

    pub batch: Option<Batch>,
    pub watermarks: Option<Watermarks>,
}

impl Rules {
    /// Absent if every rule is off.
    pub(crate) fn any(self) -> Option<Self> {
        let Self {
            throttling,
            batch,
            watermarks,
        } = &self;
        (throttling.is_some() || batch.is_some() || watermarks.is_some()).then_some(self)
    }
}

#[derive(Debug)]
pub(crate) struct Colocation {
    selector: Selector,
    priority: i32,
    pub rules: Rules,
    pub protection: PodProtection,
}

impl Policy for Colocation {
    const KIND: Kind = Kind::ColocationPolicy;
    const BODY_OPTIONAL: bool = true;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let mut spec: Spec = findings.decode("spec", body)?;
        let for_batch = spec
            .batch
            .as_mut()
            .map(|it| (it.convert.take(), it.starvation.take()));
        let (convert, starvation) = for_batch.unwrap_or_default();
        let protection = PodProtection {
            burst: spec.burst.map(|it| it.read(findings)),
            cache_first: spec.cache_first.and_then(|it| it.read(findings)),
            conversion: convert.and_then(|it| it.read_conversion(findings)),
            starvation: starvation.and_then(|it| it.read(findings)),
            slow_pods: spec.slow_pods.and_then(|it| it.read(findings)),
        };
        let cpu = spec.cpu.unwrap_or_default();

        let rules = Rules {
            throttling: cpu.read(findings),
            batch: spec.batch.and_then(|batch| batch.read(findings)),
            watermarks: None,
        };
        let offers_both = rules
            .batch
            .as_ref()
            .and_then(|it| it.share.cpu.and(it.share.memory));
        if protection.conversion.is_some() && offers_both.is_none() {
            let problem = "needs both batch resources; raise cpuPercent and memoryPercent above 0";
            findings.error("spec.batch.convert", problem);
        }
        let selector = spec.node_selector.unwrap_or_default().compile();
        let selector = selector
            .map_err(|why| findings.error("spec.nodeSelector", why))
            .ok()?;
        Some(Self {
            selector,
            priority: spec.priority.unwrap_or(0),
            rules,
            protection,
        })
    }

    fn miss(&self, target: &Target) -> String {
        target.missed_by(Some(&self.selector))
    }

    fn matches(&self, target: &Target) -> bool {
        target.selected_by(Some(&self.selector))
    }

    fn rank(&self) -> i64 {
        self.priority.into()
    }
}

impl Cpu {
    fn read(self, findings: &mut Findings) -> Option<Throttling> {
        let threshold = self.threshold_percent.unwrap_or(THRESHOLD_PERCENT);
        let threshold = findings.percent("spec.cpu.thresholdPercent", threshold, 1.0);
        let jitter = self.jitter_percent.unwrap_or(JITTER_PERCENT);
        let recovery = self.recovery_percent.unwrap_or(RECOVERY_PERCENT);
        let recovery = findings.within("spec.cpu.recoveryPercent", recovery, 1.0..=1000.0);
        let defaulted = Defaulted {
            budget: self.fixed_budget.is_none() && self.threshold_percent.is_none(),
            idle_class: self.idle_class.is_none(),
        };
        let throttling = Throttling {
            threshold: self.fixed_budget.unwrap_or(true).then_some(threshold),
            jitter: findings.percent("spec.cpu.jitterPercent", jitter, 0.0),
            recovery: Share::from_percent(recovery),
            floor: self.floor.and_then(|value| floor(&value, findings)),
            idle_class: self.idle_class.unwrap_or(true),
            delay_target: self.latency_guard.unwrap_or_default().read(findings),
            defaulted,
        };
        self.enabled.unwrap_or(true).then_some(throttling)
    }
}

fn floor(value: &Value, findings: &mut Findings) -> Option<Millicores> {
    let path = "spec.cpu.floor";
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let floor = quantity::cpu(&text)
        .map_err(|problem| findings.error(path, problem))
        .ok()?;
    if floor < LEAST_FLOOR {
        findings.error(
            path,
            format!("the kernel cannot enforce {floor}; write {LEAST_FLOOR} or more"),
        );
    }
    Some(floor)
}

impl LatencyGuard {
    fn read(self, findings: &mut Findings) -> Option<Duration> {
        let path = "spec.cpu.latencyGuard.target";
        let target = match self.target {
            Some(text) => findings.duration(path, &text)?,
            None => DELAY_TARGET,
        };
        if target.is_zero() {
            findings.error(
                path,
                "can never be met; write a duration above zero, such as 2ms",
            );
        }
        self.enabled.unwrap_or(true).then_some(target)
    }
}

impl BatchShares {
    fn read(self, findings: &mut Findings) -> Option<Batch> {
        let written = PerResource {
            cpu: self.cpu_percent,
            memory: self.memory_percent,
        };
        let share = PerResource::from_fn(|resource| {
            let percent = written[resource].unwrap_or(BATCH_PERCENT);
            let share = findings.percent(&format!("spec.batch.{resource}Percent"), percent, 0.0);
            (percent > 0.0).then_some(share)
        });
        share.cpu.or(share.memory).map(|_| Batch { share })
    }
}
