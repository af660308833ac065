//! A block of settings in Volcano's ConfigMap: `globalConfig`, or an entry of `nodesConfig`.
//!
//! Every field is optional. An entry inherits the fields that it leaves out from `globalConfig`,
//! and a default applies to those that both leave out.

use plimsoll_core::{
    model::Share,
    policy::{DEFAULT_DELAY_TARGET, Throttling},
};
use serde::Deserialize;

use super::{oversubscription::OversubscriptionSection, watermarks::EvictingSection};
use crate::{
    diagnostics::Diagnostics,
    json::UnknownFields,
    schema::colocation::throttling::{
        DEFAULT_JITTER_PERCENT, DEFAULT_RECOVERY_PERCENT, DEFAULT_THRESHOLD_PERCENT,
    },
};

/// The sections that Plimsoll acts on.
#[derive(Debug, Default, Deserialize)]
pub(super) struct VolcanoSettings {
    #[serde(rename = "cpuBurstConfig")]
    pub burst: Option<BurstSection>,
    #[serde(rename = "cpuThrottlingConfig")]
    pub throttling: Option<ThrottlingSection>,
    #[serde(rename = "overSubscriptionConfig")]
    pub oversubscription: Option<OversubscriptionSection>,
    #[serde(rename = "evictingConfig")]
    pub evicting: Option<EvictingSection>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl VolcanoSettings {
    /// Validates the block at `path`, and fills in the fields that it leaves out from `base`.
    ///
    /// Only what the block itself writes is validated, so that no problem is reported twice.
    pub(super) fn validate_and_inherit(
        &mut self,
        base: &Self,
        path: &str,
        diagnostics: &mut Diagnostics,
    ) {
        diagnostics.record_unknown(path, &self.unknown);
        if let Some(section) = &self.burst {
            diagnostics.record_unknown(&format!("{path}.cpuBurstConfig"), &section.unknown);
        }
        if let Some(section) = &self.throttling {
            section.validate(&format!("{path}.cpuThrottlingConfig"), diagnostics);
        }
        if let Some(section) = &self.oversubscription {
            section.validate(&format!("{path}.overSubscriptionConfig"), diagnostics);
        }

        // A watermark can cross one that is inherited, so these are validated after the merge.
        let writes_watermarks = self.evicting.is_some();
        self.inherit(base);
        if writes_watermarks && let Some(section) = &self.evicting {
            section.validate(&format!("{path}.evictingConfig"), diagnostics);
        }
    }

    fn inherit(&mut self, base: &Self) {
        if let Some(base) = &base.burst {
            self.burst.get_or_insert_default().inherit(base);
        }
        if let Some(base) = &base.throttling {
            self.throttling.get_or_insert_default().inherit(base);
        }
        if let Some(base) = &base.oversubscription {
            self.oversubscription.get_or_insert_default().inherit(base);
        }
        if let Some(base) = &base.evicting {
            self.evicting.get_or_insert_default().inherit(base);
        }
    }
}

/// The section `cpuBurstConfig`, which allows CPU burst to the pods that ask for it.
#[derive(Debug, Default, Deserialize)]
pub(super) struct BurstSection {
    pub enable: Option<bool>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl BurstSection {
    fn inherit(&mut self, base: &Self) {
        self.enable = self.enable.or(base.enable);
    }
}

/// The section `cpuThrottlingConfig`, which throttles best-effort pods.
#[derive(Debug, Default, Deserialize)]
pub(super) struct ThrottlingSection {
    enable: Option<bool>,
    #[serde(rename = "cpuThrottlingThreshold")]
    threshold_percent: Option<i32>,
    #[serde(rename = "cpuJitterLimitPercent")]
    jitter_percent: Option<i32>,
    #[serde(rename = "cpuRecoverLimitPercent")]
    recovery_percent: Option<i32>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl ThrottlingSection {
    fn validate(&self, path: &str, diagnostics: &mut Diagnostics) {
        diagnostics.record_unknown(path, &self.unknown);

        if let Some(percent) = self.threshold_percent {
            let path = format!("{path}.cpuThrottlingThreshold");
            diagnostics.check_range(&path, percent, 1..=100);
        }
        if let Some(percent) = self.jitter_percent {
            let path = format!("{path}.cpuJitterLimitPercent");
            diagnostics.check_range(&path, percent, 0..=i32::MAX);
        }
        if let Some(percent) = self.recovery_percent {
            let path = format!("{path}.cpuRecoverLimitPercent");
            diagnostics.check_range(&path, percent, 1..=i32::MAX);
        }
    }

    fn inherit(&mut self, base: &Self) {
        self.enable = self.enable.or(base.enable);
        self.threshold_percent = self.threshold_percent.or(base.threshold_percent);
        self.jitter_percent = self.jitter_percent.or(base.jitter_percent);
        self.recovery_percent = self.recovery_percent.or(base.recovery_percent);
    }

    /// Returns the rule, if throttling is on. The rest has a `ColocationPolicy`'s defaults.
    pub(super) fn to_rule(&self) -> Option<Throttling> {
        if self.enable != Some(true) {
            return None;
        }

        // To Volcano, a jitter of 0 means the default.
        let jitter_percent = self.jitter_percent.filter(|percent| *percent > 0);

        Some(Throttling {
            threshold: Some(share_or(self.threshold_percent, DEFAULT_THRESHOLD_PERCENT)),
            jitter: share_or(jitter_percent, DEFAULT_JITTER_PERCENT),
            recovery: share_or(self.recovery_percent, DEFAULT_RECOVERY_PERCENT),
            floor: None,
            idle_class: true,
            idle_class_is_explicit: false,
            long_slice: true,
            delay_target: Some(DEFAULT_DELAY_TARGET),
            budget_is_default: false,
        })
    }
}

fn share_or(percent: Option<i32>, default_percent: f64) -> Share {
    Share::from_percent(percent.map_or(default_percent, f64::from))
}
