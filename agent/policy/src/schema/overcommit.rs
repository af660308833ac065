//! The kind `OvercommitPolicy`, which is all that a pool needs to be overcommitted safely.
//!
//! The policy has no rules of its own. From a target load it derives those that the other kinds
//! spell out: amplification, steering, a stop line, and eviction.

use std::{collections::BTreeSet, time::Duration};

use kube::core::Selector;
use plimsoll_core::{
    model::{Bytes, PerResource, Ratio, Resource, Share, Survive},
    policy::{
        Amplification, Balance, CpuPressure, EvictionScope, Kind, MemoryPressure, StopLine,
        VictimSelection, protection::PodSelection,
    },
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Policy,
    balance::DEFAULT_REBALANCE_AFTER,
    eviction::{EvictionRules, PluginRule},
    pods::PodsSection,
};
use crate::{
    diagnostics::Diagnostics,
    selector::{self, LabelSelector},
    settings::{DEFAULT_CAPS, PolicySettings},
    target::Target,
};

const DEFAULT_MAX_RATIO: PerResource<f64> = PerResource {
    cpu: 2.0,
    memory: 1.0,
};
/// The load that a policy aims at, unless it names another.
pub const DEFAULT_TARGET: PerResource<Share> = PerResource {
    cpu: Share(0.7),
    memory: Share(0.8),
};
const MIN_TARGET_PERCENT: f64 = 10.0;
/// A higher target would leave no space above it for the three thresholds.
const MAX_TARGET_PERCENT: f64 = 90.0;

/// A busy node counts as cool again at this share of the steering threshold. A node at its target
/// must count as cool.
pub(crate) const COOL_SHARE: f64 = 0.9;
const MAX_STEERING_THRESHOLD: f64 = 0.97;

/// CPU is evicted for once this share of a minute's samples has reached the threshold.
const CPU_BREACHING_SHARE: Share = Share(0.8);
const CPU_WINDOW_SAMPLES: usize = 12;
const CPU_COOLDOWN: Duration = Duration::from_mins(5);
const CPU_MIN_POD_AGE: Duration = Duration::from_mins(10);

/// Overcommits a pool of nodes as far as its real load allows, and guards it against overload.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct OvercommitPolicySpec {
    /// The nodes of the pool, by labels that new nodes have too. Write {} for every node.
    node_selector: LabelSelector,
    /// The highest priority wins, then the newest policy, then the later name. Default 0.
    priority: Option<i32>,
    /// By default CPU is amplified up to 2 times, aiming at 70% use.
    #[schemars(transform = limit_max_ratio(DEFAULT_CAPS.cpu))]
    cpu: Option<ResourceSection>,
    /// By default memory is not amplified. If it is, the default aims at 80% use.
    #[schemars(transform = limit_max_ratio(DEFAULT_CAPS.memory))]
    memory: Option<ResourceSection>,
    /// The loss whose traffic the other nodes must be able to take. It lowers the CPU target. The default, auto, is zone in three zones or more, else node from three nodes up.
    survive: Option<Survive>,
    /// The pods that may be evicted from an overloaded node.
    eviction: Option<EvictionSection>,
    /// Moves pods off nodes that stay busy. Off by default.
    rebalance: Option<RebalanceSection>,
    /// Pods that are not overcommitted. Each counts as using at least its whole request, and is never evicted.
    reserved: Option<PodsSection>,
}

// The sections `spec.cpu` and `spec.memory`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ResourceSection {
    /// The most that a node's allocatable is multiplied by. 1 leaves it real.
    #[schemars(range(min = 1))]
    max_ratio: Option<f64>,
    /// The load to aim at, in percent of real allocatable.
    #[schemars(range(min = MIN_TARGET_PERCENT, max = MAX_TARGET_PERCENT))]
    target_percent: Option<f64>,
}

/// Returns a transform that gives a section's `maxRatio` its cap. The chart replaces that by the
/// install's own.
fn limit_max_ratio(cap: u8) -> impl FnMut(&mut schemars::Schema) {
    move |section| {
        if let Some(max_ratio) = section.pointer_mut("/properties/maxRatio") {
            max_ratio["maximum"] = cap.into();
        }
    }
}

// The section `spec.eviction`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EvictionSection {
    /// The default, replicated, is pods whose workload has another ready replica, and batch pods. annotated is only pods with katalyst.kubewharf.io/evictable=true.
    scope: Option<Scope>,
}

// The values of `spec.eviction.scope`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Replicated,
    Annotated,
    None,
}

// The section `spec.rebalance`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RebalanceSection {
    /// Only pods within eviction.scope are moved. Default false.
    enabled: Option<bool>,
}

/// A validated `OvercommitPolicy`, as the rules that follow from it.
#[derive(Debug)]
pub(crate) struct OvercommitPolicy {
    pub selector: Selector,
    priority: i32,
    pub amplification: Amplification,
    pub reserved: Option<PodSelection>,
    pub balance: Balance,
    pub stop_line: StopLine,
    pub eviction: EvictionRules,
}

impl OvercommitPolicy {
    pub(crate) fn label_keys(&self) -> BTreeSet<String> {
        selector::keys(&self.selector)
    }
}

impl Policy for OvercommitPolicy {
    const KIND: Kind = Kind::OvercommitPolicy;

    fn parse(
        body: &Value,
        settings: &PolicySettings,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        if body["nodeSelector"].is_null() {
            let problem = "missing; select the pool by a label, or write {} for every node";
            diagnostics.error("spec.nodeSelector", problem);
            return None;
        }
        let spec: OvercommitPolicySpec = diagnostics.deserialize("spec", body)?;

        let caps = settings.caps();
        let sections = PerResource {
            cpu: spec.cpu.unwrap_or_default(),
            memory: spec.memory.unwrap_or_default(),
        };
        let max_ratio = PerResource::from_fn(|resource| {
            sections[resource].parse_max_ratio(resource, caps[resource], diagnostics)
        });
        let target =
            PerResource::from_fn(|resource| sections[resource].parse_target(resource, diagnostics));
        let thresholds = PerResource::from_fn(|resource| Thresholds::above(target[resource]));

        let rebalances = spec.rebalance.unwrap_or_default().enabled.unwrap_or(false);
        let scope = spec.eviction.unwrap_or_default().scope();
        let reserved = spec
            .reserved
            .and_then(|section| parse_reserved(&section, diagnostics));

        Some(Self {
            selector: diagnostics
                .ok_or_record("spec.nodeSelector", spec.node_selector.compile())?,
            priority: spec.priority.unwrap_or(0),
            amplification: Amplification {
                static_ratio: max_ratio,
                target_load: PerResource::from_fn(|resource| Some(target[resource])),
                min_load_factor: PerResource::from_fn(|resource| 1.0 / caps[resource].0),
                allocatable_only: true,
                survive: spec.survive.unwrap_or(Survive::Auto),
                autoscaler: None,
            },
            reserved,
            balance: Balance {
                threshold: PerResource::from_fn(|resource| thresholds[resource].steering),
                rebalance_after: rebalances.then_some(DEFAULT_REBALANCE_AFTER),
            },
            stop_line: StopLine {
                threshold: PerResource::from_fn(|resource| Some(thresholds[resource].stop_line)),
            },
            eviction: eviction_rules(thresholds.cpu.eviction, scope),
        })
    }

    fn matches(&self, target: &Target) -> bool {
        target.is_selected_by(Some(&self.selector))
    }

    fn explain_mismatch(&self, target: &Target) -> String {
        target.explain_mismatch(Some(&self.selector))
    }

    fn priority(&self) -> i64 {
        self.priority.into()
    }
}

impl ResourceSection {
    fn parse_max_ratio(
        &self,
        resource: Resource,
        cap: Ratio,
        diagnostics: &mut Diagnostics,
    ) -> Ratio {
        let Some(ratio) = self.max_ratio else {
            return Ratio(DEFAULT_MAX_RATIO[resource].min(cap.0));
        };
        let path = format!("spec.{resource}.maxRatio");
        Ratio(diagnostics.check_range(&path, ratio, 1.0..=cap.0))
    }

    fn parse_target(&self, resource: Resource, diagnostics: &mut Diagnostics) -> Share {
        let Some(percent) = self.target_percent else {
            return DEFAULT_TARGET[resource];
        };
        let path = format!("spec.{resource}.targetPercent");
        diagnostics.check_percent(&path, percent, MIN_TARGET_PERCENT..=MAX_TARGET_PERCENT)
    }
}

impl EvictionSection {
    fn scope(&self) -> EvictionScope {
        match self.scope {
            Some(Scope::Replicated) | None => EvictionScope::Replicated,
            Some(Scope::Annotated) => EvictionScope::DeclaredEvictable,
            Some(Scope::None) => EvictionScope::Nothing,
        }
    }
}

/// A section that names neither namespaces nor labels reserves no pod. Elsewhere it selects them
/// all, which here would silently end the overcommit.
fn parse_reserved(section: &PodsSection, diagnostics: &mut Diagnostics) -> Option<PodSelection> {
    let selection = section.parse("spec.reserved", diagnostics)?;
    if selection == PodSelection::default() {
        return None;
    }
    Some(selection)
}

/// The loads above a target at which a node is avoided, takes no new pods, and evicts.
struct Thresholds {
    steering: Share,
    stop_line: Share,
    eviction: Share,
}

impl Thresholds {
    /// Puts steering just above the target, and spreads the others evenly from there to a full node.
    fn above(target: Share) -> Self {
        let steering = (target.0 / COOL_SHARE).min(MAX_STEERING_THRESHOLD);
        let step = (1.0 - steering) / 3.0;
        let in_whole_percents = |share: f64| Share::from_percent((100.0 * share - 1e-9).ceil());

        Self {
            steering: in_whole_percents(steering),
            stop_line: in_whole_percents(steering + step),
            eviction: in_whole_percents(steering + 2.0 * step),
        }
    }
}

fn eviction_rules(cpu_threshold: Share, scope: EvictionScope) -> EvictionRules {
    let cpu = CpuPressure {
        upper_bound: cpu_threshold,
        lower_bound: None,
        load_upper_bound: None,
        load_lower_bound: None,
        shared_cores_only: true,
        needs_overcommit: true,
        needs_destination: true,
        min_pod_age: CPU_MIN_POD_AGE,
        counts_as_move: true,
        window: CPU_WINDOW_SAMPLES,
        min_breaching_share: CPU_BREACHING_SHARE,
        cooldown: CPU_COOLDOWN,
        victims: VictimSelection::in_scope(scope),
    };
    let memory = MemoryPressure {
        min_free: Bytes(0),
        victims: VictimSelection::in_scope(scope),
    };

    EvictionRules {
        cpu: Some(PluginRule::enforced(cpu)),
        numa: None,
        memory: Some(PluginRule::enforced(memory)),
    }
}
