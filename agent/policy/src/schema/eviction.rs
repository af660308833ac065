//! `AdminQoSConfiguration`: eviction under pressure.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Policy,
    memory::MemoryConfig,
    victims::{self, Choice, WorkloadScope},
};
use crate::{
    Settings, Target,
    findings::{Findings, Other},
    selector,
};
use plimsoll_core::{
    model::Share,
    policy::{
        CpuPressure, EvictionScope, Kind, MemoryPressure, NodePolicy, NumaPressure, Source,
        Sourced, VictimSelection,
    },
};

// The names by which `dryRun` knows the rules.
const NUMA_PLUGIN: &str = "numa-memory-pressure-eviction-plugin";
const MEMORY_PLUGIN: &str = "system-memory-pressure-eviction-plugin";
const CPU_PLUGIN: &str = "system-cpu-pressure-eviction-plugin";

/// Evicts pods from nodes under pressure. With neither selector it is the default for all nodes.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    /// A selector such as pool=general. The KatalystCustomConfig must allow its keys.
    node_label_selector: Option<String>,
    /// Of the selectors that match a node, the highest priority wins. Default 0.
    priority: Option<i32>,
    /// Names nodes for a limited time, ahead of any label selector.
    ephemeral_selector: Option<Ephemeral>,
    /// While true, edits are not adopted and the version before stays in force.
    paused: Option<bool>,
    config: Config,
    #[serde(flatten)]
    other: Other,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    node_names: Option<Vec<String>>,
    /// For how long after its creation the object applies, such as 2h.
    last_duration: Option<String>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Config {
    eviction_config: Option<EvictionConfig>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct EvictionConfig {
    /// Rules that only report: a plugin's name, * for all, or -name to except one.
    dry_run: Option<Vec<String>>,
    cpu_system_pressure_eviction_config: Option<CpuConfig>,
    memory_pressure_eviction_config: Option<MemoryConfig>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CpuConfig {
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
    eviction_workload_scope: Option<WorkloadScope>,
    #[serde(flatten)]
    other: Other,
}

#[derive(Debug)]
pub(crate) struct Eviction {
    pub reach: Reach,
    pub rules: Rules,
    paused: bool,
}

/// Each rule that is on, and whether it is a dry run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub cpu: Option<(CpuPressure, bool)>,
    pub numa: Option<(NumaPressure, bool)>,
    pub memory: Option<(MemoryPressure, bool)>,
}

impl Rules {
    /// Puts each rule in its place in the node's policy.
    pub(crate) fn govern(won: Sourced<Self>, policy: &mut NodePolicy) {
        fn part<R: Clone>(won: &Sourced<Rules>, rule: &Option<(R, bool)>) -> Option<Sourced<R>> {
            let (rule, dry_run) = rule.clone()?;
            Some(Sourced {
                source: won.source.clone(),
                observe: won.observe || dry_run,
                rule,
            })
        }
        policy.cpu_pressure = part(&won, &won.rule.cpu);
        policy.numa_pressure = part(&won, &won.rule.numa);
        policy.memory_pressure = part(&won, &won.rule.memory);
    }

    /// Confines every rule to the pods declared evictable, and says whether that changed any.
    pub(crate) fn narrow(&mut self) -> bool {
        let cpu = self.cpu.iter_mut().map(|each| &mut each.0.victims);
        let numa = self.numa.iter_mut().map(|each| &mut each.0.victims);
        let all = cpu
            .chain(numa)
            .chain(self.memory.iter_mut().map(|each| &mut each.0.victims));
        let narrow = |it: &mut VictimSelection| {
            std::mem::replace(&mut it.scope, EvictionScope::DeclaredEvictable)
        };
        all.map(narrow)
            .filter(|before| *before == EvictionScope::All)
            .count()
            > 0
    }
}

/// The nodes that an object is for.
#[derive(Clone, Debug)]
pub(crate) enum Reach {
    Names {
        names: BTreeSet<String>,
        lasts: Duration,
    },
    Labels {
        selector: Selector,
        priority: i32,
    },
    Everywhere,
}

impl Policy for Eviction {
    const KIND: Kind = Kind::AdminQoSConfiguration;

    fn read(body: &Value, _: &Settings, findings: &mut Findings) -> Option<Self> {
        let mut spec: Spec = findings.decode("spec", body)?;
        findings.ignore("spec", &spec.other);
        findings.ignore("spec.config", &spec.config.other);
        let config = spec.config.eviction_config.take().unwrap_or_default();
        findings.ignore("spec.config.evictionConfig", &config.other);
        let (cpu, memory) = (
            config.cpu_system_pressure_eviction_config,
            config.memory_pressure_eviction_config,
        );
        if memory.is_none() {
            let problem = "missing or empty, so nothing is evicted when memory runs out; write {} \
                           for its defaults";
            findings.warn(
                "spec.config.evictionConfig.memoryPressureEvictionConfig",
                problem,
            );
        }
        let cpu_scope = cpu.as_ref().and_then(|cpu| cpu.eviction_workload_scope);
        let memory_scope = memory
            .as_ref()
            .and_then(|memory| memory.eviction_workload_scope);
        let cpu = cpu.and_then(|cpu| cpu.read(victims::scope(cpu_scope, memory_scope), findings));
        let memory =
            memory.map(|memory| memory.read(victims::scope(memory_scope, cpu_scope), findings));
        let ((numa, memory), dry_run) = (
            memory.unwrap_or_default(),
            config.dry_run.unwrap_or_default(),
        );
        let rules = Rules {
            cpu: cpu.map(|rule| (rule, is_dry_run(&dry_run, CPU_PLUGIN))),
            numa: numa.map(|rule| (rule, is_dry_run(&dry_run, NUMA_PLUGIN))),
            memory: memory.map(|rule| (rule, is_dry_run(&dry_run, MEMORY_PLUGIN))),
        };
        let paused = spec.paused == Some(true);
        if paused {
            findings.warn(
                "spec.paused",
                "this version is not adopted until it is set to false",
            );
        }
        Some(Self {
            reach: Reach::read(spec, findings)?,
            rules,
            paused,
        })
    }

    fn miss(&self, target: &Target) -> String {
        match &self.reach {
            Reach::Labels { selector, .. } => target.missed_by(Some(selector)),
            _ => "its ephemeralSelector names other nodes".into(),
        }
    }

    fn matches(&self, target: &Target) -> bool {
        match (&self.reach, target) {
            (Reach::Names { names, .. }, Target::Node { name, .. }) => names.contains(*name),
            (Reach::Labels { selector, .. }, _) => target.selected_by(Some(selector)),
            _ => true,
        }
    }

    fn rank(&self) -> i64 {
        match self.reach {
            Reach::Names { .. } => i64::MAX,
            Reach::Labels { priority, .. } => priority.into(),
            Reach::Everywhere => i64::MIN,
        }
    }

    fn is_paused(&self) -> bool {
        self.paused
    }
}

/// The first entry that names the plugin decides, and else `*`.
fn is_dry_run(entries: &[String], plugin: &str) -> bool {
    match entries
        .iter()
        .find(|entry| entry.strip_prefix('-').unwrap_or(entry) == plugin)
    {
        Some(entry) => entry == plugin,
        None => entries.iter().any(|entry| entry == "*"),
    }
}

impl CpuConfig {
    fn read(self, scope: EvictionScope, findings: &mut Findings) -> Option<CpuPressure> {
        let section = "spec.config.evictionConfig.cpuSystemPressureEvictionConfig";
        let at = |field: &str| format!("{section}.{field}");
        findings.ignore(section, &self.other);
        let mut share = |field, value, least| findings.within(&at(field), value, least..=1.0);
        let upper = share(
            "usageUpperBoundRatio",
            self.usage_upper_bound_ratio.unwrap_or(0.8),
            0.0,
        );
        let lower = share(
            "usageLowerBoundRatio",
            self.usage_lower_bound_ratio.unwrap_or(0.0),
            0.0,
        );
        let met = share(
            "thresholdMetPercentage",
            self.threshold_met_percentage.unwrap_or(0.8),
            0.01,
        );
        if upper == 0.0 {
            findings.warn(
                &at("usageUpperBoundRatio"),
                "0 turns CPU eviction and its taint off",
            );
        } else if lower > upper {
            let problem = format!("{lower} is above the upper bound; write at most {upper}");
            findings.error(&at("usageLowerBoundRatio"), problem);
        }
        let mut load = |field, value: Option<f64>| {
            Some(Share(findings.within(&at(field), value?, 0.0..=100.0))).filter(|it| it.0 > 0.0)
        };
        let load_upper_bound = load("loadUpperBoundRatio", self.load_upper_bound_ratio);
        let load_lower_bound = load("loadLowerBoundRatio", self.load_lower_bound_ratio);
        let window = self.metric_ring_size.unwrap_or(10);
        let window = findings.within(&at("metricRingSize"), window, 1..=1000);
        let cooldown = self.eviction_cool_down_time.as_deref().unwrap_or("300s");
        let cooldown = findings.duration(&at("evictionCoolDownTime"), cooldown)?;
        let (grace_period, labels) = (self.grace_period, self.ranking_labels);
        let choice = Choice {
            scope,
            grace_period,
            reclaimed_grace_period: None,
            labels,
        };
        let victims = choice.read(
            &at("evictionRankingMetrics"),
            self.eviction_ranking_metrics,
            findings,
        );
        (self.enable == Some(true) && upper > 0.0).then_some(CpuPressure {
            upper_bound: Share(upper),
            lower_bound: (lower > 0.0).then_some(Share(lower)),
            load_upper_bound,
            load_lower_bound,
            shared_cores_only: self.check_cpu_manager == Some(true),
            window: window.try_into().ok()?,
            min_breaching_share: Share(met),
            cooldown,
            victims,
        })
    }
}

impl Reach {
    fn read(spec: Spec, findings: &mut Findings) -> Option<Self> {
        let ephemeral = spec.ephemeral_selector.unwrap_or_default();
        findings.ignore("spec.ephemeralSelector", &ephemeral.other);
        let labels = spec
            .node_label_selector
            .filter(|text| !text.trim().is_empty());
        let names = ephemeral.node_names.filter(|names| !names.is_empty());
        let duration = "spec.ephemeralSelector.lastDuration";
        let (path, problem) = match (labels, names, ephemeral.last_duration) {
            (None, None, None) => return Some(Self::Everywhere),
            (Some(text), None, None) => match selector::parse(&text) {
                Ok(selector) => {
                    return Some(Self::Labels {
                        selector,
                        priority: spec.priority.unwrap_or(0),
                    });
                }
                Err(problem) => ("spec.nodeLabelSelector", problem),
            },
            (None, Some(names), Some(lasts)) => {
                let lasts = findings.duration(duration, &lasts)?;
                return Some(Self::Names {
                    names: names.into_iter().collect(),
                    lasts,
                });
            }
            (Some(_), Some(_), _) => (
                "spec.ephemeralSelector",
                "excludes nodeLabelSelector; remove one of them".into(),
            ),
            (None, Some(_), None) => (duration, "nodeNames needs it; add one such as 2h".into()),
            (_, None, Some(_)) => (duration, "needs nodeNames; add them, or remove it".into()),
        };
        findings.error(path, problem);
        None
    }

    /// Whether it selects some of the nodes that `nodes` does, for longer than a while.
    pub(crate) fn may_cover(&self, nodes: &Selector) -> bool {
        match self {
            Self::Names { .. } => false,
            Self::Labels { selector, .. } => selector::overlap(selector, nodes),
            Self::Everywhere => true,
        }
    }

    /// When an object that was created at `created` stops applying.
    pub(crate) fn end(&self, created: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Names { lasts, .. } => created.checked_add(*lasts).ok(),
            _ => None,
        }
    }

    /// The error to give if precedence cannot tell this reach from that of `other` on some node.
    pub(crate) fn clash(
        &self,
        created: Timestamp,
        theirs: &Self,
        their_creation: Timestamp,
        other: &Source,
    ) -> Option<String> {
        let problem = match (self, theirs) {
            (Self::Everywhere, Self::Everywhere) => {
                format!("spec.nodeLabelSelector: missing, and {other} is the default; add one")
            }
            (
                Self::Labels { selector, priority },
                Self::Labels {
                    selector: s,
                    priority: p,
                },
            ) if priority == p && selector::overlap(selector, s) => {
                format!(
                    "spec.nodeLabelSelector: may match the same node as {other}; narrow it, or \
                     change spec.priority"
                )
            }
            (
                Self::Names { names, .. },
                Self::Names {
                    names: their_names, ..
                },
            ) if self.end(created).is_none_or(|end| their_creation < end)
                && theirs.end(their_creation).is_none_or(|end| created < end) =>
            {
                let name = names.intersection(their_names).next()?;
                format!("spec.ephemeralSelector.nodeNames: {other} names {name} too; remove it")
            }
            _ => return None,
        };
        Some(problem)
    }
}
