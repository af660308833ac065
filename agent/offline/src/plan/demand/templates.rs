//! The pod templates in an object of any kind, and how many pods each makes.

use serde_json::Value;

/// A template is never further below an object's spec than this.
const DEPTH: usize = 8;
const ENDED: [&str; 6] = [
    "Complete",
    "Completed",
    "Succeeded",
    "Failed",
    "Terminated",
    "Aborted",
];

pub(super) struct Template<'a> {
    /// With `metadata` and `spec`.
    pub pod: &'a Value,
    /// What to multiply, from the outside in. With none, there is one pod.
    pub counts: Vec<&'a Value>,
}

pub(super) fn of(object: &Value) -> Vec<Template<'_>> {
    let mut found = Vec::new();
    match object["kind"] == "Pod" {
        true => found.push(Template {
            pod: object,
            counts: Vec::new(),
        }),
        false => search(&object["spec"], &[], DEPTH, &mut found),
    }
    found
}

fn search<'a>(value: &'a Value, above: &[&'a Value], depth: usize, found: &mut Vec<Template<'a>>) {
    let Some(depth) = depth.checked_sub(1) else {
        return;
    };
    match value {
        Value::Array(items) => items
            .iter()
            .for_each(|item| search(item, above, depth, found)),
        Value::Object(fields) => {
            let parallel = match (&value["parallelism"], &value["completions"]) {
                (most, all)
                    if all
                        .as_u64()
                        .zip(most.as_u64())
                        .is_some_and(|it| it.0 < it.1) =>
                {
                    all
                }
                (most, _) => most,
            };
            let counts = above.iter().copied().chain([&value["replicas"], parallel]);
            let counts: Vec<_> = counts.filter(|it| !it.is_null()).collect();
            for (name, field) in fields {
                if !field["spec"]["containers"].is_array() {
                    search(field, &counts, depth, found);
                } else if name == "workerTemplate" && value["size"].is_u64() {
                    // A LeaderWorkerSet's groups. Its leader, if it has its own template, is counted besides.
                    found.push(Template {
                        pod: field,
                        counts: [&counts[..], &[&value["size"]]].concat(),
                    });
                } else {
                    found.push(Template {
                        pod: field,
                        counts: counts.clone(),
                    });
                }
            }
        }
        _ => {}
    }
}

/// Whether it is a job that has finished, or is suspended.
pub(super) fn is_idle(object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    let has_ended = |name: &Value| ENDED.iter().any(|it| name == it);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let is_job = object["kind"]
        .as_str()
        .is_some_and(|kind| kind.contains("Job"));
    is_job
        && (spec["suspend"] == true
            || spec["runPolicy"]["suspend"] == true
            || has_ended(&status["state"]["phase"])
            || conditions.any(|it| it["status"] == "True" && has_ended(&it["type"])))
}
