//! The policies that an assessment tries, and the YAML that it recommends.
//!
//! Both come from the same Kubernetes objects, so the user gets what was simulated. The
//! recommended objects differ only in their names and in being in observe mode.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use plimsoll_core::{
    model::{
        Node, PerResource, Qos, Ratio,
        names::{CPU_MANAGER, OVERCOMMIT_POOL},
    },
    policy::NodePolicy,
};
use plimsoll_policy::{Document, PolicySet, PolicySettings, Target};
use serde::Serialize;
use serde_json::{Value, json};

use super::pool::PoolHistory;

/// The CPU targets to try, in percent of a node's real size, most cautious first.
const CPU_TARGET_PERCENTS: [u8; 4] = [50, 65, 80, 95];
const MEMORY_TARGET_PERCENT: u8 = 80;
/// The stop line, at which a node takes no more pods, is this many points above the target.
const STOP_LINE_MARGIN: u8 = 5;

/// The settings that differ between the policies that are tried.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PolicyCandidate {
    /// The greatest amplification ratios.
    pub(super) ratio: PerResource<Ratio>,
    /// The use at which amplification aims, in percent of a node's real size.
    pub(super) target_percent: PerResource<u8>,
    /// Whether any pod may be evicted, or only those that are annotated as evictable.
    pub(super) evicts_any_pod: bool,
}

impl PolicyCandidate {
    /// Returns the candidates that evict only annotated pods, most cautious first. CPU is always
    /// amplified up to its cap, and memory either not at all or up to its cap.
    pub(super) fn most_cautious_first(caps: PerResource<Ratio>) -> Vec<Self> {
        let mut candidates = Vec::new();
        for memory_ratio in [Ratio::ONE, caps.memory] {
            for cpu_target in CPU_TARGET_PERCENTS {
                candidates.push(Self {
                    ratio: PerResource {
                        cpu: caps.cpu,
                        memory: memory_ratio,
                    },
                    target_percent: PerResource {
                        cpu: cpu_target,
                        memory: MEMORY_TARGET_PERCENT,
                    },
                    evicts_any_pod: false,
                });
            }
        }
        candidates
    }

    /// Resolves this candidate's objects as an agent in `pool` would.
    pub(super) fn resolve(
        self,
        pool: &PoolHistory,
        settings: &PolicySettings,
    ) -> Result<NodePolicy> {
        let mut objects = prerequisites(settings);
        objects.extend(self.objects(pool, "trial", settings));
        let policies = load(objects, settings)?;

        let mut node = Node {
            labels: [(OVERCOMMIT_POOL.into(), pool.name.clone())].into(),
            ..Node::default()
        };
        if pool.static_cpu_manager {
            node.annotations.insert(CPU_MANAGER.into(), "static".into());
        }

        let resolution = policies.resolve(&Target::of(&node), Timestamp::UNIX_EPOCH);
        Ok(resolution.policy)
    }

    /// Returns the objects, all called `name`, that apply this candidate to `pool`.
    fn objects(self, pool: &PoolHistory, name: &str, settings: &PolicySettings) -> Vec<Value> {
        let mut objects = vec![
            self.amplification(pool, name),
            self.stop_line(pool, name),
            self.eviction(pool, name, settings),
        ];

        let mut classes = pool.replicas.iter().map(|replica| replica.pod.qos);
        if classes.any(|qos| qos == Qos::BestEffort) {
            objects.push(colocation(pool, name));
        }
        objects
    }

    fn amplification(self, pool: &PoolHistory, name: &str) -> Value {
        let ratios = PerResource::from_fn(|resource| self.ratio[resource].0.to_string());
        json!({
            "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1",
            "kind": "NodeOvercommitConfig",
            "metadata": {"name": name},
            "spec": {
                "nodeOvercommitSelectorVal": pool.name,
                "overcommitStrategyType": "dynamic",
                "resourceOvercommitRatio": ratios,
                "targetLoadThreshold": self.target_percent,
            },
        })
    }

    fn stop_line(self, pool: &PoolHistory, name: &str) -> Value {
        let thresholds =
            PerResource::from_fn(|resource| self.target_percent[resource] + STOP_LINE_MARGIN);
        json!({
            "apiVersion": "scheduling.vke.volcengine.com/v1beta1",
            "kind": "NodeSchedulingConfig",
            "metadata": {"name": name},
            "spec": {"nodeSelector": node_selector(pool), "targetLoadThreshold": thresholds},
        })
    }

    fn eviction(self, pool: &PoolHistory, name: &str, settings: &PolicySettings) -> Value {
        let scope = if self.evicts_any_pod {
            "all"
        } else {
            "declaredEvictable"
        };
        json!({
            "apiVersion": "config.katalyst.kubewharf.io/v1alpha1",
            "kind": "AdminQoSConfiguration",
            "metadata": {"name": name, "namespace": settings.katalyst_namespace},
            "spec": {
                "priority": 1,
                "nodeLabelSelector": format!("{OVERCOMMIT_POOL}={}", pool.name),
                "config": {"evictionConfig": {
                    "cpuSystemPressureEvictionConfig": {
                        "enableCPUSystemPressureEviction": true,
                        "evictionWorkloadScope": scope,
                        "usageUpperBoundRatio": 0.9,
                        "evictionCoolDownTime": "5m",
                    },
                    "memoryPressureEvictionConfig": {"evictionWorkloadScope": scope},
                }},
            },
        })
    }
}

fn colocation(pool: &PoolHistory, name: &str) -> Value {
    json!({
        "apiVersion": "plimsoll.dev/v1alpha1",
        "kind": "ColocationPolicy",
        "metadata": {"name": name},
        "spec": {"nodeSelector": node_selector(pool), "cpu": {"enabled": true}},
    })
}

fn node_selector(pool: &PoolHistory) -> Value {
    json!({"matchLabels": {OVERCOMMIT_POOL: pool.name}})
}

/// Returns the objects that an `AdminQoSConfiguration` needs before it can select a pool. All pools
/// share them.
fn prerequisites(settings: &PolicySettings) -> Vec<Value> {
    let namespace = json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": settings.katalyst_namespace},
    });
    let allowed_selectors = json!({
        "apiVersion": "config.katalyst.kubewharf.io/v1alpha1",
        "kind": "KatalystCustomConfig",
        "metadata": {"name": "pool-selectors", "namespace": settings.katalyst_namespace},
        "spec": {
            "targetType": {
                "group": "config.katalyst.kubewharf.io",
                "version": "v1alpha1",
                "resource": "adminqosconfigurations",
            },
            "nodeLabelSelectorAllowedKeyList": [{"priority": 1, "keyList": [OVERCOMMIT_POOL]}],
        },
    });
    vec![namespace, allowed_selectors]
}

/// Loads `objects` as policies. Fails if any is invalid.
fn load(objects: Vec<Value>, settings: &PolicySettings) -> Result<PolicySet> {
    let documents: Vec<Document> = objects
        .into_iter()
        .map(|value| Document {
            origin: "assess".into(),
            value,
        })
        .collect();
    let mut policies = PolicySet::new(settings.clone());
    policies.load(&documents);

    let mut errors = Vec::new();
    for report in policies.reports() {
        errors.extend(report.error_lines());
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(policies)
}

/// Returns the policies chosen for some pools as YAML, in observe mode. Comments at the top hold
/// the commands that label the nodes. With no pools, the text is empty.
pub(super) fn recommended_yaml(
    chosen: &[(&PoolHistory, PolicyCandidate)],
    settings: &PolicySettings,
) -> Result<String> {
    if chosen.is_empty() {
        return Ok(String::new());
    }

    let mut comments = String::new();
    let mut objects = prerequisites(settings);
    for (index, (pool, candidate)) in chosen.iter().enumerate() {
        if let Some(command) = label_command(pool) {
            comments += &format!("# {command}\n");
        }
        for mut object in candidate.objects(pool, &object_name(pool, index), settings) {
            object["metadata"]["annotations"] = json!({"plimsoll.dev/observe": "true"});
            objects.push(object);
        }
    }

    let yaml = serde_saphyr::to_string_multiple(&objects)?;
    Ok(format!("{comments}{yaml}"))
}

/// Returns the command that gives the pool's nodes the label by which the policies select them,
/// unless they have it already.
fn label_command(pool: &PoolHistory) -> Option<String> {
    let name = &pool.name;
    let nodes = match pool.label.as_deref() {
        Some(OVERCOMMIT_POOL) => return None,
        Some(key) => format!("-l {key}={name}"),
        None => "NODE...".into(),
    };
    Some(format!(
        "kubectl label nodes {nodes} {OVERCOMMIT_POOL}={name}"
    ))
}

/// Names a pool's objects after the pool, or else after its `index`: a pool's name is a label's
/// value, which may hold characters that an object's name may not.
fn object_name(pool: &PoolHistory, index: usize) -> String {
    let is_allowed = |char| matches!(char, 'a'..='z' | '0'..='9' | '-');
    if pool.name.chars().all(is_allowed) {
        pool.name.clone()
    } else {
        format!("pool.{index}")
    }
}
