//! Finds the pod templates in an object of any kind, and how many pods each makes.
//!
//! Custom resources keep their templates in many places, so the search goes by shape and not by
//! kind: a template is any field with `spec.containers`.

use serde_json::Value;

/// How many levels below an object's `spec` the search goes.
const MAX_DEPTH: usize = 8;

/// The phases and conditions by which the various kinds of job say that they have ended.
const FINISHED_STATES: [&str; 6] = [
    "Complete",
    "Completed",
    "Succeeded",
    "Failed",
    "Terminated",
    "Aborted",
];

/// A pod template within an object, or a whole Pod.
pub(super) struct PodTemplate<'a> {
    /// The JSON object that has the pod's `metadata` and `spec`.
    pub pod: &'a Value,
    /// The counts of replicas on the way to the template, outermost first. Their product is the
    /// number of pods, which is one if there are none.
    pub multipliers: Vec<&'a Value>,
}

pub(super) fn find_all(object: &Value) -> Vec<PodTemplate<'_>> {
    if object["kind"] == "Pod" {
        return vec![PodTemplate {
            pod: object,
            multipliers: Vec::new(),
        }];
    }

    let mut templates = Vec::new();
    search(&object["spec"], &[], 0, &mut templates);
    templates
}

fn search<'a>(
    value: &'a Value,
    outer_multipliers: &[&'a Value],
    depth: usize,
    templates: &mut Vec<PodTemplate<'a>>,
) {
    if depth == MAX_DEPTH {
        return;
    }
    if let Value::Array(items) = value {
        for item in items {
            search(item, outer_multipliers, depth + 1, templates);
        }
    }
    let Value::Object(fields) = value else {
        return;
    };

    let mut multipliers = outer_multipliers.to_vec();
    // Each replica of a Ray worker group is `numOfHosts` pods.
    for count in [
        &value["replicas"],
        &value["numOfHosts"],
        parallel_pods(value),
    ] {
        if !count.is_null() {
            multipliers.push(count);
        }
    }

    for (name, field) in fields {
        let is_template = field["spec"]["containers"].is_array();
        if !is_template {
            search(field, &multipliers, depth + 1, templates);
            continue;
        }

        let mut template = PodTemplate {
            pod: field,
            multipliers: multipliers.clone(),
        };
        // Each replica of a LeaderWorkerSet is a group of `size` pods. A leader that has its own
        // template is counted in addition.
        if name == "workerTemplate" && value["size"].is_u64() {
            template.multipliers.push(&value["size"]);
        }
        templates.push(template);
    }
}

/// How many pods a Job runs at once: its `parallelism`, unless it needs fewer `completions`.
fn parallel_pods(spec: &Value) -> &Value {
    let parallelism = &spec["parallelism"];
    let completions = &spec["completions"];
    match (completions.as_u64(), parallelism.as_u64()) {
        (Some(needed), Some(allowed)) if needed < allowed => completions,
        _ => parallelism,
    }
}

/// Whether the object is a job, of any kind, that has finished or is suspended.
pub(super) fn is_inactive_job(object: &Value) -> bool {
    let kind = object["kind"].as_str().unwrap_or_default();
    if !kind.contains("Job") {
        return false;
    }

    let spec = &object["spec"];
    let is_suspended = spec["suspend"] == true || spec["runPolicy"]["suspend"] == true;

    let status = &object["status"];
    let is_finished = |state: &Value| FINISHED_STATES.iter().any(|finished| state == finished);
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let has_finished_condition = conditions
        .any(|condition| condition["status"] == "True" && is_finished(&condition["type"]));

    is_suspended || is_finished(&status["state"]["phase"]) || has_finished_condition
}
