//! Writes a plan as the Katalyst, Volcano and Plimsoll objects that an operator would apply.

use plimsoll_core::policy::{Kind, VOLCANO_CONFIG_MAP};
use plimsoll_policy::{KindExt, OBSERVE_ANNOTATION};
use serde_json::{Value, json};

use super::{
    AmplificationPlan, BrokenPolicies, ColocationPlan, EvictionPlan, HIGH_WATERMARK, LOW_WATERMARK,
    PlannedPolicy, PolicyPlan, RECLAIM_MIB_PER_SECOND, STARVATION_SECONDS, STARVATION_SHARE,
};

const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";
const POOL: &str = "pool";
/// The labels by which the policies select the node.
pub(crate) const NODE_LABELS: [(&str, &str); 2] =
    [(POOL_LABEL, POOL), ("volcano.sh/oversubscription", "true")];

/// One policy object, before it is written out.
struct PlannedObject {
    kind: Kind,
    /// The object's `spec`, or a ConfigMap's `data`.
    body: Value,
    only_observes: bool,
}

impl PolicyPlan {
    /// The plan's objects. Those that are `broken` have an invalid body.
    pub(crate) fn manifests(self, broken: &BrokenPolicies) -> Vec<Value> {
        let mut manifests = vec![katalyst_custom_config().into_json()];
        for policy in PlannedPolicy::ALL {
            let Some(mut object) = self.object_for(policy) else {
                continue;
            };
            object.only_observes = self.only_observes(policy);
            if broken.contains(&policy) {
                object.body = json!("a slip");
            }
            manifests.push(object.into_json());
        }
        manifests
    }

    fn object_for(self, policy: PlannedPolicy) -> Option<PlannedObject> {
        match policy {
            PlannedPolicy::Amplification => self.amplification.map(node_overcommit_config),
            PlannedPolicy::StopLine => self.stop_line.map(node_scheduling_config),
            PlannedPolicy::Colocation if self.has_watermarks() => {
                self.colocation.map(volcano_config_map)
            }
            PlannedPolicy::Colocation => self.colocation.map(colocation_policy),
            PlannedPolicy::Eviction => self.eviction.map(admin_qos_configuration),
        }
    }
}

impl PlannedObject {
    fn new(kind: Kind, body: Value) -> Self {
        Self {
            kind,
            body,
            only_observes: false,
        }
    }

    fn into_json(self) -> Value {
        let kind = self.kind;
        let (namespace, name) = match kind {
            Kind::ConfigMap => (Some("kube-system"), VOLCANO_CONFIG_MAP),
            Kind::AdminQoSConfiguration | Kind::KatalystCustomConfig => {
                (Some("katalyst-system"), "a")
            }
            _ => (None, "a"),
        };
        let body_field = if kind == Kind::ConfigMap {
            "data"
        } else {
            "spec"
        };

        // Worlds with exclusive cores amplify them too, since that is the harder case.
        let annotations = json!({
            OBSERVE_ANNOTATION: self.only_observes.to_string(),
            "plimsoll.dev/amplify-static-cpus": "true",
        });
        json!({
            "apiVersion": kind.api_resource().api_version,
            "kind": kind,
            "metadata": {"namespace": namespace, "name": name, "uid": kind, "annotations": annotations},
            body_field: self.body,
        })
    }
}

/// The object by which Katalyst is told to use AdminQoSConfigurations.
fn katalyst_custom_config() -> PlannedObject {
    let spec = json!({"targetType": {
        "group": "config.katalyst.kubewharf.io",
        "version": "v1alpha1",
        "resource": "adminqosconfigurations",
    }});
    PlannedObject::new(Kind::KatalystCustomConfig, spec)
}

fn node_overcommit_config(plan: AmplificationPlan) -> PlannedObject {
    let spec = json!({
        "nodeOvercommitSelectorVal": POOL,
        "resourceOvercommitRatio": plan.ratio,
        "overcommitStrategyType": if plan.dynamic { "dynamic" } else { "static" },
        "targetLoadThreshold": {"cpu": 75, "memory": 75},
    });
    PlannedObject::new(Kind::NodeOvercommitConfig, spec)
}

fn node_scheduling_config(stop_line: u32) -> PlannedObject {
    let spec = json!({
        "nodeSelector": {"matchLabels": {POOL_LABEL: POOL}},
        "targetLoadThreshold": {"cpu": stop_line, "memory": stop_line},
    });
    PlannedObject::new(Kind::NodeSchedulingConfig, spec)
}

fn colocation_policy(plan: ColocationPlan) -> PlannedObject {
    let cpu = match plan.threshold_percent {
        Some(percent) => json!({"thresholdPercent": percent}),
        None => json!({"fixedBudget": false}),
    };
    let batch = if plan.offers_batch {
        json!({})
    } else {
        Value::Null
    };
    let mut spec = json!({"cpu": cpu, "batch": batch});

    if plan.has_pod_features {
        spec["batch"]["starvation"] = json!({
            "belowPercent": 100.0 * STARVATION_SHARE,
            "after": format!("{STARVATION_SECONDS}s"),
            "evict": true,
        });
        spec["cacheFirst"] = json!({"maxPerSecond": format!("{RECLAIM_MIB_PER_SECOND}Mi")});
        spec["burst"] = json!({});
    }
    PlannedObject::new(Kind::ColocationPolicy, spec)
}

fn volcano_config_map(plan: ColocationPlan) -> PlannedObject {
    let high_percent = (100.0 * HIGH_WATERMARK) as u32;
    let low_percent = (100.0 * LOW_WATERMARK) as u32;
    let config = json!({"globalConfig": {
        "cpuBurstConfig": {"enable": true},
        "cpuThrottlingConfig": {"enable": true, "cpuThrottlingThreshold": plan.threshold_percent},
        "overSubscriptionConfig": {"enable": plan.offers_batch, "overSubscriptionTypes": "cpu,memory"},
        "evictingConfig": {
            "evictingCPUHighWatermark": high_percent,
            "evictingCPULowWatermark": low_percent,
            "evictingMemoryHighWatermark": high_percent,
            "evictingMemoryLowWatermark": low_percent,
        },
    }});
    let data = json!({"colocation-config": config.to_string()});
    PlannedObject::new(Kind::ConfigMap, data)
}

fn admin_qos_configuration(plan: EvictionPlan) -> PlannedObject {
    let scope = if plan.covers_any_pod {
        "all"
    } else {
        "declaredEvictable"
    };
    let spec = json!({"config": {"evictionConfig": {
        "cpuSystemPressureEvictionConfig": {
            "enableCPUSystemPressureEviction": true,
            "usageUpperBoundRatio": plan.cpu_threshold,
            "evictionCoolDownTime": format!("{}s", plan.cooldown_seconds),
            "evictionWorkloadScope": scope,
        },
        "memoryPressureEvictionConfig": {"evictionWorkloadScope": scope},
    }}});
    PlannedObject::new(Kind::AdminQoSConfiguration, spec)
}
