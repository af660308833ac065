//! The sections of a `ColocationPolicy` that protect single online pods.
//!
//! `burst` lets a container exceed its CPU limit for a moment, `cacheFirst` reclaims best-effort
//! pods' page cache before online pods lose theirs, and `slowPods` reports long run-queue delays.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use plimsoll_core::{
    model::{Bytes, quantity},
    policy::protection::{BurstSettings, CacheFirstSettings, SlowPodSettings},
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::schema::pods::PodsSection;
use crate::{diagnostics::Diagnostics, json::LenientString};

const DEFAULT_BURST_PERCENT: f64 = 100.0;
const DEFAULT_RECLAIM_PER_SECOND: Bytes = Bytes(1 << 30);
const MIN_RECLAIM_PER_SECOND: Bytes = Bytes(1 << 20);

// The section `spec.burst`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CpuBurstSection {
    /// The most that a container may save up, in percent of its limit. Default 100.
    #[schemars(range(min = 1, max = 100))]
    max_percent: Option<f64>,
    /// The pods that get a CPU burst, in all namespaces unless some are listed. Other pods can opt
    /// in with the annotation plimsoll.dev/cpu-burst.
    pods: Option<PodsSection>,
}

impl CpuBurstSection {
    pub(super) fn parse(self, diagnostics: &mut Diagnostics) -> BurstSettings {
        let max_share = diagnostics.check_percent(
            "spec.burst.maxPercent",
            self.max_percent.unwrap_or(DEFAULT_BURST_PERCENT),
            1.0..=100.0,
        );
        let pods = self
            .pods
            .and_then(|section| section.parse("spec.burst.pods", diagnostics));

        BurstSettings { max_share, pods }
    }
}

// The section `spec.cacheFirst`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CacheFirstSection {
    /// The most cache to reclaim in a second, at least 1Mi. Default 1Gi.
    #[schemars(with = "Option<Quantity>")]
    max_per_second: Option<LenientString>,
}

impl CacheFirstSection {
    pub(super) fn parse(self, diagnostics: &mut Diagnostics) -> Option<CacheFirstSettings> {
        let path = "spec.cacheFirst.maxPerSecond";
        let bytes_per_second = match self.max_per_second {
            Some(LenientString(text)) => diagnostics.ok_or_record(path, quantity::memory(&text))?,
            None => DEFAULT_RECLAIM_PER_SECOND,
        };

        if bytes_per_second < MIN_RECLAIM_PER_SECOND {
            let problem = format!("is too little; write {MIN_RECLAIM_PER_SECOND} or more");
            diagnostics.error(path, problem);
        }
        Some(CacheFirstSettings { bytes_per_second })
    }
}

// The section `spec.slowPods`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SlowPodsSection {
    /// Default true.
    enabled: Option<bool>,
    /// The mean wait for a CPU above which a pod is slow. Default 5ms.
    mean_wait: Option<String>,
    /// How long before it gets an Event, at least 1m. Default 5m.
    after: Option<String>,
}

impl SlowPodsSection {
    pub(super) fn parse(self, diagnostics: &mut Diagnostics) -> Option<SlowPodSettings> {
        let mut settings = SlowPodSettings::default();

        if let Some(text) = &self.mean_wait {
            settings.mean_wait = diagnostics.parse_duration("spec.slowPods.meanWait", text);
        }
        settings.after = diagnostics.parse_waiting_period(
            "spec.slowPods.after",
            self.after.as_deref(),
            settings.after,
        )?;

        // Having no settings would mean the defaults, so the Events are turned off by having no
        // threshold.
        if self.enabled == Some(false) {
            settings.mean_wait = None;
        }
        Some(settings)
    }
}
