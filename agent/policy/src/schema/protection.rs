//! The sections of a `ColocationPolicy` that are about single pods.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    conversion::is_system_namespace,
    findings::{Findings, Text},
    labels,
    selector::{self, LabelSelector},
};
use plimsoll_core::{
    model::{Bytes, quantity},
    policy::protection::{self, BurstSettings, PodSelection},
};

const RECLAIM_RATE: Bytes = Bytes(1 << 30);
const LEAST_RECLAIM_RATE: Bytes = Bytes(1 << 20);
const STARVED_PERCENT: f64 = 10.0;
const STARVED_AFTER: Duration = Duration::from_mins(10);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Pods {
    /// The names of the namespaces.
    #[schemars(length(max = 1000))]
    namespaces: Option<Vec<String>>,
    /// The pods in them. Default all.
    pod_selector: Option<LabelSelector>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Burst {
    /// The most that a container may save up, in percent of its limit. Default 100.
    #[schemars(range(min = 1, max = 100))]
    max_percent: Option<f64>,
    /// Asks for these pods, in any namespace unless some are named. Others ask with the annotation plimsoll.dev/cpu-burst.
    pods: Option<Pods>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CacheFirst {
    /// The most cache to reclaim in a second, at least 1Mi. Default 1Gi.
    #[schemars(with = "Option<Quantity>")]
    max_per_second: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Starvation {
    /// A pod starves while it waits for a CPU and gets less than this share of its batch request. Default 10.
    #[schemars(range(min = 1, max = 100))]
    below_percent: Option<f64>,
    /// How long before it is reported, at least 1m. Default 10m.
    after: Option<String>,
    /// Also evicts it, if it has an owner. Default false.
    evict: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SlowPods {
    /// Default true.
    enabled: Option<bool>,
    /// The mean wait for a CPU above which a pod is slow. Default 5ms.
    mean_wait: Option<String>,
    /// How long before it gets an Event, at least 1m. Default 5m.
    after: Option<String>,
}

impl Pods {
    fn read(self, path: &str, findings: &mut Findings) -> Option<PodSelection> {
        let namespaces = self.namespaces.unwrap_or_default();
        for name in namespaces.iter().filter(|name| !labels::is_namespace(name)) {
            let problem = format!("{name:?} is no namespace's name; list each by its name");
            findings.error(&format!("{path}.namespaces"), problem);
        }
        let compiled = self.pod_selector.unwrap_or_default().compile();
        let compiled = compiled.map_err(|why| findings.error(&format!("{path}.podSelector"), why));
        let labels = selector::label_tests(compiled.ok()?);
        Some(PodSelection {
            namespaces: namespaces.into_iter().collect(),
            labels,
        })
    }

    pub(super) fn read_conversion(self, findings: &mut Findings) -> Option<PodSelection> {
        let (path, pods) = (
            "spec.batch.convert.namespaces",
            self.read("spec.batch.convert", findings)?,
        );
        if pods.namespaces.is_empty() {
            findings.error(
                path,
                "missing; name the namespaces whose pods become best-effort",
            );
        }
        for name in pods
            .namespaces
            .iter()
            .filter(|name| is_system_namespace(name))
        {
            findings.error(path, format!("{name} is a system namespace; take it out"));
        }
        Some(pods)
    }
}

impl Burst {
    pub(super) fn read(self, findings: &mut Findings) -> BurstSettings {
        BurstSettings {
            max_share: findings.percent(
                "spec.burst.maxPercent",
                self.max_percent.unwrap_or(100.0),
                1.0,
            ),
            pods: self
                .pods
                .and_then(|pods| pods.read("spec.burst.pods", findings)),
        }
    }
}

impl CacheFirst {
    pub(super) fn read(self, findings: &mut Findings) -> Option<protection::CacheFirstSettings> {
        let path = "spec.cacheFirst.maxPerSecond";
        let rate = self
            .max_per_second
            .map_or(Ok(RECLAIM_RATE), |text| quantity::memory(&text.0));
        let bytes_per_second = rate.map_err(|problem| findings.error(path, problem)).ok()?;
        if bytes_per_second < LEAST_RECLAIM_RATE {
            findings.error(
                path,
                format!("is too little; write {LEAST_RECLAIM_RATE} or more"),
            );
        }
        Some(protection::CacheFirstSettings { bytes_per_second })
    }
}

impl Starvation {
    pub(super) fn read(self, findings: &mut Findings) -> Option<protection::StarvationSettings> {
        let below = self.below_percent.unwrap_or(STARVED_PERCENT);
        Some(protection::StarvationSettings {
            below: findings.percent("spec.batch.starvation.belowPercent", below, 1.0),
            after: findings.patience("spec.batch.starvation.after", self.after, STARVED_AFTER)?,
            evict: self.evict.unwrap_or(false),
        })
    }
}

impl SlowPods {
    pub(super) fn read(self, findings: &mut Findings) -> Option<protection::SlowPodSettings> {
        let usual = protection::SlowPodSettings::default();
        let read = |text: String| findings.duration("spec.slowPods.meanWait", &text);
        let mean_wait = self.mean_wait.map_or(usual.mean_wait, read);
        Some(protection::SlowPodSettings {
            mean_wait: mean_wait.filter(|_| self.enabled != Some(false)),
            after: findings.patience("spec.slowPods.after", self.after, usual.after)?,
        })
    }
}
