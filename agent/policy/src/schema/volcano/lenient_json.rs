//! Parses the JSON in Volcano's ConfigMap as leniently as its authors write it.
//!
//! Published examples explain their values in `#` comments, and Volcano ignores the case of keys.

use std::mem;

use serde_json::Value;

use crate::json::drop_nulls;

/// Every key that Plimsoll acts on, in the case in which the types that deserialize it expect it.
const KNOWN_KEYS: [&str; 21] = [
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

/// Parses `text` into JSON that has no comments and no nulls, and whose keys have the usual case.
pub(super) fn parse(text: &str) -> serde_json::Result<Value> {
    let lines: Vec<&str> = text.lines().map(strip_comment).collect();
    let mut value = serde_json::from_str(&lines.join("\n"))?;

    drop_nulls(&mut value);
    normalize_key_case(&mut value);
    Ok(value)
}

/// Cuts a line at the first `#` outside a string. No JSON string spans two lines.
fn strip_comment(line: &str) -> &str {
    let mut in_string = false;
    let mut follows_backslash = false;

    for (index, character) in line.char_indices() {
        match character {
            '#' if !in_string => return &line[..index],
            '"' if !follows_backslash => in_string = !in_string,
            _ => {}
        }
        // A backslash that is itself escaped escapes nothing.
        follows_backslash = character == '\\' && !follows_backslash;
    }
    line
}

fn normalize_key_case(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (key, mut field) in mem::take(fields) {
                let key = usual_case(key);
                // The keys under `matchLabels` are label keys, in which case matters.
                if key != "matchLabels" {
                    normalize_key_case(&mut field);
                }
                fields.insert(key, field);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_key_case),
        _ => {}
    }
}

/// Returns a known key in its usual case, and any other key as it is.
fn usual_case(key: String) -> String {
    let known = KNOWN_KEYS
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(&key));
    known.map_or(key, String::from)
}
