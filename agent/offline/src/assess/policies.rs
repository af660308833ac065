//! The policies that are tried. The recommended one is the same text, in observe mode.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::pool::Pool;
use plimsoll_core::{
    model::{
        Node, PerResource, Qos, Ratio,
        names::{CPU_MANAGER, OVERCOMMIT_POOL},
    },
    policy::NodePolicy,
};
use plimsoll_policy::{Document, PolicySet, Settings};

/// In percent of the real size, most cautious first.
const CPU_TARGETS: [u8; 4] = [50, 65, 80, 95];
const MEMORY_TARGET: u8 = 80;
/// The stop line is this far above the target.
const STOP_MARGIN: u8 = 5;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    pub ratio: PerResource<Ratio>,
    pub target_percent: PerResource<u8>,
    /// Else only pods that are annotated as evictable may go.
    pub evicts_any_pod: bool,
}

impl Choice {
    /// Those that evict only pods that consent, most cautious first.
    pub fn all(caps: PerResource<Ratio>) -> Vec<Self> {
        let mut all = Vec::new();
        for memory in [Ratio::ONE, caps.memory] {
            all.extend(CPU_TARGETS.map(|cpu| Self {
                ratio: PerResource { memory, ..caps },
                target_percent: PerResource {
                    cpu,
                    memory: MEMORY_TARGET,
                },
                evicts_any_pod: false,
            }));
        }
        all
    }

    /// What an agent in the pool makes of these objects.
    pub fn policy(self, pool: &Pool, settings: &Settings) -> Result<NodePolicy> {
        let objects = shared(settings)
            .into_iter()
            .chain(self.objects(pool, "trial", settings));
        let mut set = PolicySet::new(settings.clone());
        set.load(&Vec::from_iter(objects.map(|value| Document {
            origin: "assess".into(),
            value,
        })));
        let errors: Vec<_> = set
            .reports()
            .iter()
            .flat_map(|report| report.messages().0)
            .collect();
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        let mut node = Node {
            labels: [(OVERCOMMIT_POOL.into(), pool.name.clone())].into(),
            ..Node::default()
        };
        if pool.static_cpu_manager {
            node.annotations.insert(CPU_MANAGER.into(), "static".into());
        }
        Ok(set
            .resolve(&plimsoll_policy::Target::of(&node), Timestamp::UNIX_EPOCH)
            .policy)
    }

    fn objects(self, pool: &Pool, name: &str, settings: &Settings) -> Vec<Value> {
        let (ratio, target) = (self.ratio, self.target_percent);
        let selector = json!({"matchLabels": {OVERCOMMIT_POOL: pool.name}});
        let scope = if self.evicts_any_pod {
            "all"
        } else {
            "declaredEvictable"
        };
        let overcommit = json!({
            "nodeOvercommitSelectorVal": pool.name,
            "overcommitStrategyType": "dynamic",
            "resourceOvercommitRatio": PerResource::from_fn(|each| ratio[each].0.to_string()),
            "targetLoadThreshold": target,
        });
        let line = json!({"nodeSelector": selector, "targetLoadThreshold": PerResource::from_fn(|each| target[each] + STOP_MARGIN)});
        let eviction = json!({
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
        });
        let mut all = vec![
            object(
                [
                    "overcommit.katalyst.kubewharf.io/v1alpha1",
                    "NodeOvercommitConfig",
                    name,
                ],
                overcommit,
            ),
            object(
                [
                    "scheduling.vke.volcengine.com/v1beta1",
                    "NodeSchedulingConfig",
                    name,
                ],
                line,
            ),
            katalysts(["AdminQoSConfiguration", name], eviction, settings),
        ];
        if pool.replicas.iter().any(|it| it.pod.qos == Qos::BestEffort) {
            let spec = json!({"nodeSelector": selector, "cpu": {"enabled": true}});
            all.push(object(
                ["plimsoll.dev/v1alpha1", "ColocationPolicy", name],
                spec,
            ));
        }
        all
    }
}

fn object([api_version, kind, name]: [&str; 3], spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn katalysts([kind, name]: [&str; 2], spec: Value, settings: &Settings) -> Value {
    let mut it = object(["config.katalyst.kubewharf.io/v1alpha1", kind, name], spec);
    it["metadata"]["namespace"] = json!(settings.katalyst_namespace);
    it
}

/// What an `AdminQoSConfiguration` needs before it can select a pool.
fn shared(settings: &Settings) -> [Value; 2] {
    let spec = json!({
        "targetType": {"group": "config.katalyst.kubewharf.io", "version": "v1alpha1", "resource": "adminqosconfigurations"},
        "nodeLabelSelectorAllowedKeyList": [{"priority": 1, "keyList": [OVERCOMMIT_POOL]}],
    });
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": settings.katalyst_namespace}});
    [
        namespace,
        katalysts(["KatalystCustomConfig", "pool-selectors"], spec, settings),
    ]
}

/// Empty without a pool.
pub(super) fn observing(chosen: &[(&Pool, Choice)], settings: &Settings) -> Result<String> {
    let (mut text, mut objects) = (String::new(), Vec::new());
    for (index, (pool, choice)) in chosen.iter().enumerate() {
        let (name, is_plain) = (&pool.name, |c: char| {
            c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'
        });
        let nodes = match pool.label.as_deref() {
            Some(OVERCOMMIT_POOL) => None,
            Some(key) => Some(format!("-l {key}={name}")),
            None => Some("NODE...".into()),
        };
        text.extend(
            nodes.map(|nodes| format!("# kubectl label nodes {nodes} {OVERCOMMIT_POOL}={name}\n")),
        );
        // A label's value may hold more than an object's name.
        let name = if name.chars().all(is_plain) {
            name.clone()
        } else {
            format!("pool.{index}")
        };
        for mut object in choice.objects(pool, &name, settings) {
            object["metadata"]["annotations"] = json!({"plimsoll.dev/observe": "true"});
            objects.push(object);
        }
    }
    if !objects.is_empty() {
        objects.splice(0..0, shared(settings));
        text += &serde_saphyr::to_string_multiple(&objects)?;
    }
    Ok(text)
}
