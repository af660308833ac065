//! What a pod asks for in its annotations, in any project's spelling.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1 as api;
use serde_json::Value;

use super::{Share, names, quantity, requests, text_of};

const VOLCANO_BURST: &str = "volcano.sh/enable-quota-burst";
const VOLCANO_BURST_TIME: &str = "volcano.sh/quota-burst-time";
const KATALYST_CPU: &str = "katalyst.kubewharf.io/cpu_enhancement";

/// How much of its unused limit a container may save up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    /// Of one period's quota.
    pub share: Share,
    pub most: Duration,
}

impl Burst {
    pub const FULL: Self = Self {
        share: Share(1.0),
        most: Duration::MAX,
    };

    /// The kernel refuses a burst above the quota.
    pub fn of(self, quota: Duration) -> Duration {
        let micros = quota.as_micros() as f64 * self.share.0.min(1.0);
        Duration::from_micros(micros.round() as u64).min(self.most)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BurstWish {
    On(Burst),
    Off,
    /// The annotation, and what to write there.
    Unreadable(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Converted {
    Yes,
    /// A policy that only observes would have.
    Observed,
}

type Annotations = BTreeMap<String, String>;

pub(super) fn burst_request(notes: &Annotations) -> Option<BurstWish> {
    [own, volcano, katalyst]
        .into_iter()
        .find_map(|spelling| spelling(notes))
}

pub(super) fn batch_conversion(notes: &Annotations) -> Option<Converted> {
    let marked = |key, how| notes.contains_key(key).then_some(how);
    marked(names::CONVERTED_BY, Converted::Yes)
        .or(marked(names::WOULD_CONVERT, Converted::Observed))
}

fn percent(text: &str) -> Option<BurstWish> {
    let percent = text.parse().ok().filter(|percent: &f64| *percent >= 0.0)?;
    let burst = Burst {
        share: Share::from_percent(percent.min(100.0)),
        ..Burst::FULL
    };
    Some(if percent > 0.0 {
        BurstWish::On(burst)
    } else {
        BurstWish::Off
    })
}

fn own(notes: &Annotations) -> Option<BurstWish> {
    Some(match notes.get(names::CPU_BURST)?.as_str() {
        "true" => BurstWish::On(Burst::FULL),
        "false" => BurstWish::Off,
        other => (other.strip_suffix('%').and_then(percent)).unwrap_or(BurstWish::Unreadable(
            names::CPU_BURST,
            "true, false or a share like 50%",
        )),
    })
}

/// To Volcano, a time that is no positive number of microseconds means the whole quota.
fn volcano(notes: &Annotations) -> Option<BurstWish> {
    let micros = notes
        .get(VOLCANO_BURST_TIME)
        .and_then(|text| text.parse().ok());
    let most = micros
        .filter(|micros| *micros > 0)
        .map_or(Duration::MAX, Duration::from_micros);
    Some(match notes.get(VOLCANO_BURST)?.to_lowercase().as_str() {
        "1" | "t" | "true" => BurstWish::On(Burst {
            most,
            ..Burst::FULL
        }),
        "0" | "f" | "false" => BurstWish::Off,
        _ => BurstWish::Unreadable(VOLCANO_BURST, "true or false"),
    })
}

/// Every burst here yields to CPU pressure, so `static` and `dynamic` are alike.
fn katalyst(notes: &Annotations) -> Option<BurstWish> {
    let unreadable = |fix| BurstWish::Unreadable(KATALYST_CPU, fix);
    let Ok(fields) = serde_json::from_str::<Value>(notes.get(KATALYST_CPU)?) else {
        return Some(unreadable("a JSON object"));
    };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    Some(match text(fields.get("cpu_burst_policy")?).as_str() {
        "default" => return None,
        "none" | "closed" => BurstWish::Off,
        "static" | "dynamic" => match fields.get("cpu_burst_percent") {
            Some(value) => {
                percent(&text(value)).unwrap_or(unreadable("a cpu_burst_percent of 0 to 100"))
            }
            None => BurstWish::On(Burst::FULL),
        },
        _ => unreadable("a cpu_burst_policy of static, dynamic, closed or default"),
    })
}

pub(super) fn is_shrinking(spec: &api::PodSpec, status: &api::PodStatus) -> bool {
    let limit = |resources: &Option<api::ResourceRequirements>| {
        quantity::cpu(text_of(resources.as_ref()?.limits.as_ref(), "cpu")?).ok()
    };
    let is_lower = |wanted, held| limit(wanted).zip(limit(held)).is_some_and(|it| it.0 < it.1);
    is_lower(&spec.resources, &status.resources)
        || requests::containers(spec).any(|container| {
            let state = requests::status_of(status, container);
            state.is_some_and(|state| is_lower(&container.resources, &state.resources))
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    use crate::model::Pod;

    fn read(pod: Value) -> Pod {
        Pod::from_api(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    /// In milliseconds, of a quota of 50. Absent where the pod says nothing, and -1 if unreadable.
    fn burst(annotations: Value) -> Option<i128> {
        Some(
            match read(json!({"metadata": {"annotations": annotations}, "spec": {}}))
                .burst_request?
            {
                BurstWish::On(burst) => burst.of(Duration::from_millis(50)).as_millis() as i128,
                BurstWish::Off => 0,
                BurstWish::Unreadable(..) => -1,
            },
        )
    }

    #[test]
    fn each_spelling_means_what_it_does_in_its_own_project() {
        let katalyst = |text: &str| json!({KATALYST_CPU: text});
        for (annotations, millis) in [
            (json!({names::CPU_BURST: "true"}), Some(50)),
            (json!({names::CPU_BURST: "20%"}), Some(10)),
            (json!({names::CPU_BURST: "NaN%"}), Some(-1)),
            (
                json!({names::CPU_BURST: "false", VOLCANO_BURST: "true"}),
                Some(0),
            ),
            (json!({VOLCANO_BURST: "True"}), Some(50)),
            (
                json!({VOLCANO_BURST: "1", VOLCANO_BURST_TIME: "20000"}),
                Some(20),
            ),
            (
                json!({VOLCANO_BURST: "true", VOLCANO_BURST_TIME: "900000"}),
                Some(50),
            ),
            (
                json!({VOLCANO_BURST: "true", VOLCANO_BURST_TIME: "-5"}),
                Some(50),
            ),
            (json!({VOLCANO_BURST_TIME: "20000"}), None),
            (
                katalyst(r#"{"cpu_burst_policy":"static","cpu_burst_percent":"40"}"#),
                Some(20),
            ),
            (
                katalyst(r#"{"cpu_burst_policy":"dynamic","cpu_burst_percent":150}"#),
                Some(50),
            ),
            (katalyst(r#"{"cpu_burst_policy":"closed"}"#), Some(0)),
            (katalyst(r#"{"cpu_burst_policy":"default"}"#), None),
            (katalyst(r#"{"cpuset_pool":"a"}"#), None),
            (katalyst("static"), Some(-1)),
        ] {
            assert_eq!(burst(annotations.clone()), millis, "{annotations}");
        }
    }

    #[test]
    fn only_a_limit_that_is_still_to_be_lowered_is_shrinking() {
        for (wanted, shrinking) in [("350m", true), ("0.5", false), ("1", false)] {
            let main = |cpu| json!([{"name": "a", "resources": {"limits": {"cpu": cpu}}}]);
            let pod = json!({"spec": {"containers": main(wanted)}, "status": {"containerStatuses": main("500m")}});
            assert_eq!(read(pod).cpu_limit_is_shrinking, shrinking, "{wanted}");
        }
    }
}
