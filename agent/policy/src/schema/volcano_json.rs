//! The JSON in Volcano's ConfigMap, read as leniently as its authors write it.

use serde::Deserialize;
use serde_json::Value;

use crate::findings::{Other, drop_nulls};

/// Every key that is acted on, in its usual spelling.
const KEYS: [&str; 21] = [
    "globalConfig",
    "nodesConfig",
    "selector",
    "matchLabels",
    "matchExpressions",
    "key",
    "operator",
    "values",
    "enable",
    "cpuBurstConfig",
    "cpuThrottlingConfig",
    "cpuThrottlingThreshold",
    "cpuJitterLimitPercent",
    "cpuRecoverLimitPercent",
    "overSubscriptionConfig",
    "overSubscriptionTypes",
    "evictingConfig",
    "evictingCPUHighWatermark",
    "evictingCPULowWatermark",
    "evictingMemoryHighWatermark",
    "evictingMemoryLowWatermark",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Config {
    pub global_config: Option<Sections>,
    #[serde(default)]
    pub nodes_config: Vec<Value>,
    #[serde(flatten)]
    pub other: Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Sections {
    #[serde(rename = "cpuBurstConfig")]
    pub burst: Option<BurstSection>,
    #[serde(rename = "cpuThrottlingConfig")]
    pub throttling: Option<ThrottlingSection>,
    #[serde(rename = "overSubscriptionConfig")]
    pub batch: Option<BatchSection>,
    #[serde(rename = "evictingConfig")]
    pub evicting: Option<EvictingSection>,
    #[serde(flatten)]
    pub other: Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct BurstSection {
    pub enable: Option<bool>,
    #[serde(flatten)]
    pub other: Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct ThrottlingSection {
    pub enable: Option<bool>,
    #[serde(rename = "cpuThrottlingThreshold")]
    pub threshold: Option<i32>,
    #[serde(rename = "cpuJitterLimitPercent")]
    pub jitter: Option<i32>,
    #[serde(rename = "cpuRecoverLimitPercent")]
    pub recovery: Option<i32>,
    #[serde(flatten)]
    pub other: Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct BatchSection {
    pub enable: Option<bool>,
    #[serde(rename = "overSubscriptionTypes")]
    pub types: Option<String>,
    #[serde(flatten)]
    pub other: Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct EvictingSection {
    #[serde(rename = "evictingCPUHighWatermark")]
    pub cpu_high: Option<i32>,
    #[serde(rename = "evictingCPULowWatermark")]
    pub cpu_low: Option<i32>,
    #[serde(rename = "evictingMemoryHighWatermark")]
    pub memory_high: Option<i32>,
    #[serde(rename = "evictingMemoryLowWatermark")]
    pub memory_low: Option<i32>,
    #[serde(flatten)]
    pub other: Other,
}

impl Sections {
    /// Takes each field that is not written here from `base`.
    pub(super) fn inherit(&mut self, base: &Self) {
        if let Some(base) = &base.burst {
            let own = self.burst.get_or_insert_default();
            own.enable = own.enable.or(base.enable);
        }
        if let Some(base) = &base.throttling {
            let own = self.throttling.get_or_insert_default();
            own.enable = own.enable.or(base.enable);
            own.threshold = own.threshold.or(base.threshold);
            own.jitter = own.jitter.or(base.jitter);
            own.recovery = own.recovery.or(base.recovery);
        }
        if let Some(base) = &base.batch {
            let own = self.batch.get_or_insert_default();
            own.enable = own.enable.or(base.enable);
            own.types = own.types.take().or_else(|| base.types.clone());
        }
        if let Some(base) = &base.evicting {
            let own = self.evicting.get_or_insert_default();
            own.cpu_high = own.cpu_high.or(base.cpu_high);
            own.cpu_low = own.cpu_low.or(base.cpu_low);
            own.memory_high = own.memory_high.or(base.memory_high);
            own.memory_low = own.memory_low.or(base.memory_low);
        }
    }
}

pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let lines: Vec<_> = text.lines().map(without_comment).collect();
    let mut value = serde_json::from_str(&lines.join("\n"))?;
    drop_nulls(&mut value);
    respell(&mut value);
    Ok(value)
}

/// Published examples explain their values in `#` comments. No JSON string spans two lines.
fn without_comment(line: &str) -> &str {
    let (mut in_string, mut escaped) = (false, false);
    let starts_comment = |c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        c == '#' && !in_string
    };
    line.split(starts_comment).next().unwrap_or(line)
}

/// Volcano ignores the case of keys, except of label keys.
fn respell(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                let known = KEYS
                    .into_iter()
                    .find(|known| known.eq_ignore_ascii_case(&key));
                if known != Some("matchLabels") {
                    respell(&mut field);
                }
                fields.insert(known.map_or(key, Into::into), field);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(respell),
        _ => {}
    }
}
