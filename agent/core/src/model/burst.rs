//! A pod's request for CPU burst, in the annotations of Plimsoll, Volcano or Katalyst.
//!
//! With a burst, the kernel lets a container save up the quota that it leaves unused, and spend it
//! in a later period. A container whose mean usage is under its limit is then throttled less.

use std::time::Duration;

use k8s_openapi::api::core::v1 as api;
use serde_json::Value;

use super::{
    Share,
    containers::{container_status, containers, limit_list},
    metadata::StringMap,
    names,
    quantity::cpu_in,
};

/// Volcano's annotation that turns the burst on or off.
const VOLCANO_BURST: &str = "volcano.sh/enable-quota-burst";
/// Volcano's annotation that caps the burst, in microseconds.
const VOLCANO_BURST_TIME: &str = "volcano.sh/quota-burst-time";
/// Katalyst's annotation, whose value is a JSON object of CPU settings.
const KATALYST_CPU: &str = "katalyst.kubewharf.io/cpu_enhancement";

/// The amount of unused CPU quota that a container may save up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BurstAllowance {
    /// The burst as a share of one period's quota.
    pub share: Share,
    /// A cap on the burst, whatever the quota.
    pub max: Duration,
}

impl BurstAllowance {
    /// The largest burst there is: one whole period's quota.
    pub const FULL: Self = Self {
        share: Share(1.0),
        max: Duration::MAX,
    };

    /// Returns the burst for a cgroup with this quota.
    pub fn for_quota(self, quota: Duration) -> Duration {
        // The kernel refuses a burst above the quota.
        let share = self.share.0.min(1.0);
        let micros = (quota.as_micros() as f64 * share).round();
        Duration::from_micros(micros as u64).min(self.max)
    }
}

/// The CPU burst that a pod's annotations ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BurstRequest {
    On(BurstAllowance),
    Off,
    /// An annotation has a value that cannot be parsed.
    Invalid {
        annotation: &'static str,
        /// What to write there instead.
        hint: &'static str,
    },
}

impl BurstRequest {
    /// Returns the pod's request, if it makes one. Plimsoll's annotation takes precedence over
    /// Volcano's, and that over Katalyst's.
    pub(super) fn from_annotations(annotations: &StringMap) -> Option<Self> {
        Self::from_plimsoll(annotations)
            .or_else(|| Self::from_volcano(annotations))
            .or_else(|| Self::from_katalyst(annotations))
    }

    fn from_plimsoll(annotations: &StringMap) -> Option<Self> {
        let invalid = Self::Invalid {
            annotation: names::CPU_BURST,
            hint: "true, false or a share like 50%",
        };

        let request = match annotations.get(names::CPU_BURST)?.as_str() {
            "true" => Self::On(BurstAllowance::FULL),
            "false" => Self::Off,
            other => other
                .strip_suffix('%')
                .and_then(Self::from_percent)
                .unwrap_or(invalid),
        };
        Some(request)
    }

    fn from_volcano(annotations: &StringMap) -> Option<Self> {
        let request = match annotations.get(VOLCANO_BURST)?.to_lowercase().as_str() {
            "1" | "t" | "true" => Self::On(BurstAllowance {
                max: volcano_burst_time(annotations),
                ..BurstAllowance::FULL
            }),
            "0" | "f" | "false" => Self::Off,
            _ => Self::Invalid {
                annotation: VOLCANO_BURST,
                hint: "true or false",
            },
        };
        Some(request)
    }

    fn from_katalyst(annotations: &StringMap) -> Option<Self> {
        let invalid = |hint| Self::Invalid {
            annotation: KATALYST_CPU,
            hint,
        };
        let Ok(settings) = serde_json::from_str::<Value>(annotations.get(KATALYST_CPU)?) else {
            return Some(invalid("a JSON object"));
        };

        let request = match unquoted(settings.get("cpu_burst_policy")?).as_str() {
            "default" => return None,
            "none" | "closed" => Self::Off,
            // In Plimsoll every burst yields to CPU pressure, so these two are alike.
            "static" | "dynamic" => match settings.get("cpu_burst_percent") {
                Some(percent) => Self::from_percent(&unquoted(percent))
                    .unwrap_or(invalid("a cpu_burst_percent of 0 to 100")),
                None => Self::On(BurstAllowance::FULL),
            },
            _ => invalid("a cpu_burst_policy of static, dynamic, closed or default"),
        };
        Some(request)
    }

    /// Parses a percentage of the quota, which is capped at 100. Returns `None` if it is invalid.
    fn from_percent(text: &str) -> Option<Self> {
        let percent: f64 = text.parse().ok()?;
        if percent > 0.0 {
            Some(Self::On(BurstAllowance {
                share: Share::from_percent(percent.min(100.0)),
                ..BurstAllowance::FULL
            }))
        } else if percent == 0.0 {
            Some(Self::Off)
        } else {
            None
        }
    }
}

/// Returns Volcano's cap on the burst. To Volcano, anything but a positive number of microseconds
/// means the whole quota.
fn volcano_burst_time(annotations: &StringMap) -> Duration {
    match annotations.get(VOLCANO_BURST_TIME).map(|text| text.parse()) {
        Some(Ok(micros)) if micros > 0 => Duration::from_micros(micros),
        _ => Duration::MAX,
    }
}

/// Returns a JSON value as text, so that `"40"` and `40` read the same.
fn unquoted(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Whether kubelet has yet to lower a CPU limit of the pod, or of one of its containers.
///
/// The kernel refuses a quota below the burst, so a burst would block such a resize.
pub(super) fn cpu_limit_is_shrinking(spec: &api::PodSpec, status: &api::PodStatus) -> bool {
    let container_is_shrinking = |container: &api::Container| {
        container_status(status, container).is_some_and(|status| {
            is_lower_cpu_limit(container.resources.as_ref(), status.resources.as_ref())
        })
    };

    is_lower_cpu_limit(spec.resources.as_ref(), status.resources.as_ref())
        || containers(spec).any(container_is_shrinking)
}

fn is_lower_cpu_limit(
    desired: Option<&api::ResourceRequirements>,
    in_force: Option<&api::ResourceRequirements>,
) -> bool {
    match (cpu_in(limit_list(desired)), cpu_in(limit_list(in_force))) {
        (Some(desired), Some(in_force)) => desired < in_force,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    const QUOTA: Duration = Duration::from_millis(50);

    /// What a pod's annotations come to for a cgroup with [`QUOTA`].
    #[derive(Debug, PartialEq)]
    enum Parsed {
        Millis(u128),
        Off,
        Invalid,
        NoRequest,
    }

    fn parse(annotations: Value) -> Parsed {
        match BurstRequest::from_annotations(&from_value(annotations).unwrap()) {
            Some(BurstRequest::On(burst)) => Parsed::Millis(burst.for_quota(QUOTA).as_millis()),
            Some(BurstRequest::Off) => Parsed::Off,
            Some(BurstRequest::Invalid { .. }) => Parsed::Invalid,
            None => Parsed::NoRequest,
        }
    }

    #[test]
    fn plimsolls_annotation_is_a_switch_or_a_percentage_and_takes_precedence() {
        let plimsoll = |value: &str| parse(json!({names::CPU_BURST: value}));
        let against_volcano = json!({names::CPU_BURST: "false", VOLCANO_BURST: "true"});

        assert_eq!(plimsoll("true"), Parsed::Millis(50));
        assert_eq!(plimsoll("20%"), Parsed::Millis(10));
        assert_eq!(plimsoll("NaN%"), Parsed::Invalid);
        assert_eq!(parse(against_volcano), Parsed::Off);
    }

    #[test]
    fn volcanos_annotations_mean_what_they_do_in_volcano() {
        let volcano = |switch: &str, micros: &str| {
            parse(json!({VOLCANO_BURST: switch, VOLCANO_BURST_TIME: micros}))
        };

        assert_eq!(parse(json!({VOLCANO_BURST: "True"})), Parsed::Millis(50));
        assert_eq!(volcano("1", "20000"), Parsed::Millis(20));
        assert_eq!(volcano("true", "900000"), Parsed::Millis(50));
        assert_eq!(volcano("true", "-5"), Parsed::Millis(50));
        assert_eq!(
            parse(json!({VOLCANO_BURST_TIME: "20000"})),
            Parsed::NoRequest
        );
    }

    #[test]
    fn katalysts_annotation_means_what_it_does_in_katalyst() {
        let cases = [
            (
                r#"{"cpu_burst_policy":"static","cpu_burst_percent":"40"}"#,
                Parsed::Millis(20),
            ),
            (
                r#"{"cpu_burst_policy":"dynamic","cpu_burst_percent":150}"#,
                Parsed::Millis(50),
            ),
            (r#"{"cpu_burst_policy":"closed"}"#, Parsed::Off),
            (r#"{"cpu_burst_policy":"default"}"#, Parsed::NoRequest),
            (r#"{"cpuset_pool":"a"}"#, Parsed::NoRequest),
            ("static", Parsed::Invalid),
        ];

        for (value, expected) in cases {
            assert_eq!(parse(json!({KATALYST_CPU: value})), expected, "{value}");
        }
    }

    #[test]
    fn only_a_limit_that_is_still_to_be_lowered_is_shrinking() {
        let limited_to = |cpu| json!([{"name": "a", "resources": {"limits": {"cpu": cpu}}}]);
        let status = from_value(json!({"containerStatuses": limited_to("500m")})).unwrap();

        for (desired, expected) in [("350m", true), ("0.5", false), ("1", false)] {
            let spec = from_value(json!({"containers": limited_to(desired)})).unwrap();
            assert_eq!(
                cpu_limit_is_shrinking(&spec, &status),
                expected,
                "{desired}"
            );
        }
    }
}
