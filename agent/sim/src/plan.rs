//! What the operator means, and the objects that say it. The checks go by the meaning.

use plimsoll_policy::KindExt;
use serde_json::{Value, json};

use super::timeline::Timeline;
use plimsoll_core::{
    model::PerResource,
    policy::{Kind, VOLCANO_CONFIG_MAP},
};
use plimsoll_policy::OBSERVE_ANNOTATION;

pub(crate) const LABELS: [(&str, &str); 2] = [
    ("katalyst.kubewharf.io/overcommit_node_pool", "pool"),
    ("volcano.sh/oversubscription", "true"),
];
pub(crate) const HIGH_WATERMARK: f64 = 0.8;
pub(crate) const LOW_WATERMARK: f64 = 0.5;
pub(crate) const RECLAIM_MIB: f64 = 256.0;
pub(crate) const STARVED_SHARE: f64 = 0.5;
pub(crate) const STARVED_SECONDS: f64 = 120.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Amplify {
    pub ratio: PerResource<f64>,
    pub dynamic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Colocate {
    /// Absent: no fixed budget.
    pub percent: Option<u32>,
    pub batch: bool,
    /// In Volcano's ConfigMap, with its watermarks.
    pub volcano: bool,
    /// With burst, cache going first, and the eviction of pods that starve.
    pub protects: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Evict {
    pub cpu_bound: f64,
    pub cooldown: f64,
    pub any_pod: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub amplify: Option<Amplify>,
    pub stop_line: Option<u32>,
    pub colocate: Option<Colocate>,
    pub evict: Option<Evict>,
    /// For each of those four.
    pub observed: [bool; 4],
    pub paused: bool,
    pub released: bool,
    /// Another project's agent runs on the node.
    pub shared: bool,
}

impl Plan {
    /// Writes one of the four policies anew, or deletes it.
    pub(crate) fn edit(&mut self, index: usize, dice: &mut Timeline) {
        let exists = dice.chance(if index == 1 { 0.4 } else { 0.8 });
        self.observed[index] = dice.chance(0.1);
        match index {
            0 => {
                let ratio = PerResource {
                    cpu: dice.one_of([1.0, 1.5, 2.0, 3.0]),
                    memory: dice.one_of([1.0, 1.25, 2.0]),
                };
                self.amplify = exists.then_some(Amplify {
                    ratio,
                    dynamic: dice.chance(0.6),
                });
            }
            1 => self.stop_line = exists.then_some(dice.one_of([60, 75, 90])),
            2 => {
                let (batch, volcano) = (dice.chance(0.5), dice.chance(0.3));
                let percent =
                    Some(dice.one_of([50, 70, 80, 95])).filter(|_| volcano || dice.chance(0.85));
                let protects = batch && !volcano;
                self.colocate = exists.then_some(Colocate {
                    percent,
                    batch,
                    volcano,
                    protects,
                });
            }
            _ => {
                let (cpu_bound, cooldown) =
                    (dice.one_of([0.7, 0.8, 0.9]), dice.one_of([60.0, 300.0]));
                self.evict = exists.then_some(Evict {
                    cpu_bound,
                    cooldown,
                    any_pod: dice.chance(0.5),
                });
            }
        }
    }

    pub(crate) fn amplifies(self) -> bool {
        self.amplify
            .is_some_and(|it| it.ratio.cpu > 1.0 || it.ratio.memory > 1.0)
    }

    /// Without the policies that may not act.
    pub(crate) fn live(self) -> Self {
        let acts = self
            .observed
            .map(|observed| !observed && !self.released && !self.shared);
        Self {
            amplify: self.amplify.filter(|_| acts[0]),
            stop_line: self.stop_line.filter(|_| acts[1]),
            colocate: self.colocate.filter(|_| acts[2]),
            evict: self.evict.filter(|_| acts[3]),
            paused: self.paused && !self.released,
            ..self
        }
    }

    /// Those that are `broken` have had a bad edit since.
    pub(crate) fn objects(&self, broken: [bool; 4]) -> Vec<Value> {
        let both = |percent| json!({"cpu": percent, "memory": percent});
        let bodies = [
            self.amplify.map(|Amplify { ratio, dynamic }| {
                (
                    Kind::NodeOvercommitConfig,
                    json!({
                        "nodeOvercommitSelectorVal": LABELS[0].1,
                        "resourceOvercommitRatio": ratio,
                        "overcommitStrategyType": if dynamic { "dynamic" } else { "static" },
                        "targetLoadThreshold": both(75),
                    }),
                )
            }),
            self.stop_line.map(|percent| {
                (
                    Kind::NodeSchedulingConfig,
                    json!({
                        "nodeSelector": {"matchLabels": {LABELS[0].0: LABELS[0].1}},
                        "targetLoadThreshold": both(percent),
                    }),
                )
            }),
            self.colocate.map(Colocate::body),
            self.evict
                .map(|it| (Kind::AdminQoSConfiguration, it.body())),
        ];
        let target = json!({"group": "config.katalyst.kubewharf.io", "version": "v1alpha1", "resource": "adminqosconfigurations"});
        let mut objects = vec![object(
            Kind::KatalystCustomConfig,
            json!({"targetType": target}),
            false,
        )];
        for (index, found) in bodies.into_iter().enumerate() {
            let body = |good| if broken[index] { json!("a slip") } else { good };
            objects
                .extend(found.map(|(kind, good)| object(kind, body(good), self.observed[index])));
        }
        objects
    }
}

impl Colocate {
    fn body(self) -> (Kind, Value) {
        let Self {
            percent,
            batch,
            volcano,
            protects,
        } = self;
        if !volcano {
            let cpu = percent.map_or(
                json!({"fixedBudget": false}),
                |it| json!({"thresholdPercent": it}),
            );
            let mut spec = json!({"cpu": cpu, "batch": batch.then(|| json!({}))});
            if protects {
                let (below, after) = (100.0 * STARVED_SHARE, format!("{STARVED_SECONDS}s"));
                spec["batch"]["starvation"] =
                    json!({"belowPercent": below, "after": after, "evict": true});
                spec["cacheFirst"] = json!({"maxPerSecond": format!("{RECLAIM_MIB}Mi")});
                spec["burst"] = json!({});
            }
            return (Kind::ColocationPolicy, spec);
        }
        let [high, low] = [HIGH_WATERMARK, LOW_WATERMARK].map(|share| (100.0 * share) as u32);
        let config = json!({"globalConfig": {
            "cpuBurstConfig": {"enable": true},
            "cpuThrottlingConfig": {"enable": true, "cpuThrottlingThreshold": percent},
            "overSubscriptionConfig": {"enable": batch, "overSubscriptionTypes": "cpu,memory"},
            "evictingConfig": {
                "evictingCPUHighWatermark": high, "evictingCPULowWatermark": low,
                "evictingMemoryHighWatermark": high, "evictingMemoryLowWatermark": low,
            },
        }});
        (
            Kind::ConfigMap,
            json!({"colocation-config": config.to_string()}),
        )
    }
}

impl Evict {
    fn body(self) -> Value {
        let scope = if self.any_pod {
            "all"
        } else {
            "declaredEvictable"
        };
        json!({"config": {"evictionConfig": {
            "cpuSystemPressureEvictionConfig": {
                "enableCPUSystemPressureEviction": true,
                "usageUpperBoundRatio": self.cpu_bound,
                "evictionCoolDownTime": format!("{}s", self.cooldown),
                "evictionWorkloadScope": scope,
            },
            "memoryPressureEvictionConfig": {"evictionWorkloadScope": scope},
        }}})
    }
}

fn object(kind: Kind, body: Value, observed: bool) -> Value {
    let (namespace, name) = match kind {
        Kind::ConfigMap => (Some("kube-system"), VOLCANO_CONFIG_MAP),
        Kind::AdminQoSConfiguration | Kind::KatalystCustomConfig => (Some("katalyst-system"), "a"),
        _ => (None, "a"),
    };
    // Worlds with exclusive cores amplify them too, since that is the harder case.
    let notes = json!({OBSERVE_ANNOTATION: observed.to_string(), "plimsoll.dev/amplify-static-cpus": "true"});
    json!({
        "apiVersion": kind.api_resource().api_version,
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name, "uid": kind, "annotations": notes},
        (if kind == Kind::ConfigMap { "data" } else { "spec" }): body,
    })
}
