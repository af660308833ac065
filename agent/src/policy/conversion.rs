//! Turns a new pod's requests into batch resources. The chart's admission policy does the same.

use k8s_openapi::{api::core::v1 as api, apimachinery::pkg::api::resource::Quantity};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::protection::PodSelection;
use crate::model::{Resource, containers, names, quantity};

/// A smaller batch limit would be read as cores.
const LEAST_MILLICORES: u64 = 10;

/// What admission converts. The controller works it out from the version in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Conversion {
    #[serde(flatten)]
    pub pods: PodSelection,
    /// Pods are only annotated.
    pub observe: bool,
}

pub(super) fn is_system_namespace(name: &str) -> bool {
    name.starts_with("kube-") || name.starts_with("openshift") || name.ends_with("-system")
}

impl Conversion {
    /// Says whether it changed the pod.
    pub fn apply(&self, policy: &str, namespace: &str, pod: &mut api::Pod) -> bool {
        let is_listed = self.pods.namespaces.contains(namespace) && !is_system_namespace(namespace);
        if !is_listed || !self.pods.selects(namespace, pod.labels()) || !can_convert(pod) {
            return false;
        } else if self.observe {
            pod.annotations_mut().insert(names::WOULD_CONVERT.into(), policy.into());
            return true;
        }
        let all = pod
            .spec
            .iter_mut()
            .flat_map(|spec| spec.init_containers.iter_mut().flatten().chain(&mut spec.containers));
        let originals: Map<_, _> = all.map(|each| (each.name.clone(), convert(each))).collect();
        pod.annotations_mut().extend([
            (names::CONVERTED_BY.into(), policy.into()),
            (names::ORIGINAL_RESOURCES.into(), Value::from(originals).to_string()),
        ]);
        true
    }
}

/// A pod that skips the scheduler could land on a node with no batch resources, and huge pages
/// and pod-level resources need real requests beside them.
fn can_convert(pod: &api::Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let lists =
        containers(spec).flat_map(|it| &it.resources).flat_map(|it| [&it.requests, &it.limits]);
    let keys: Vec<_> = lists.flatten().flat_map(|list| list.keys()).collect();
    keys.iter().any(|key| Resource::ALL.iter().any(|each| *key == each.name()))
        && !keys
            .iter()
            .any(|key| key.starts_with("hugepages-") || key.starts_with("kubernetes.io/batch-"))
        && spec.resources.is_none()
        && spec.node_name.is_none()
        && !spec.priority_class_name.as_ref().is_some_and(|name| name.starts_with("system-"))
        && !pod.owner_references().iter().any(|owner| owner.kind.ends_with("DaemonSet"))
}

/// Gives what the container had. A zero stays in its place, or a LimitRange would fill the gap.
fn convert(container: &mut api::Container) -> Value {
    let resources = container.resources.get_or_insert_default();
    let lists = [("requests", &mut resources.requests), ("limits", &mut resources.limits)];
    let moved = lists.map(|(field, list)| {
        let moved = Resource::ALL.into_iter().filter_map(|each| {
            let list = list.as_mut()?;
            let Quantity(text) = list.get(each.name())?.clone();
            let batch = match each {
                Resource::Cpu => match quantity::cpu(&text).ok()?.0 {
                    0 => "0".into(),
                    millis => millis.max(LEAST_MILLICORES).to_string(),
                },
                Resource::Memory => text.clone(),
            };
            list.insert(names::BATCH[each].into(), Quantity(batch));
            list.insert(each.name().into(), Quantity("0".into()));
            Some((each.name(), text))
        });
        (field, moved.collect::<Value>())
    });
    moved.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        model::{Bytes, Millicores, Pod, Qos, Resources},
        policy::protection::LabelTest,
    };

    fn converted(observe: bool, namespace: &str, change: impl Fn(&mut Value)) -> Option<api::Pod> {
        let mut pod = json!({"metadata": {"labels": {"tier": "batch"}}, "spec": {
            "initContainers": [{"name": "init", "resources": {"limits": {"cpu": "2m"}}}],
            "containers": [{"name": "main", "resources": {
                "requests": {"cpu": "1.5", "memory": "1Gi", "example.com/gpu": "1"}, "limits": {"memory": "2Gi"}}}],
        }});
        change(&mut pod);
        let labels =
            vec![LabelTest { key: "tier".into(), values: vec!["web".into()], negated: true }];
        let pods =
            PodSelection { namespaces: ["jobs".into(), "kube-system".into()].into(), labels };
        let mut pod = serde_json::from_value(pod).unwrap();
        Conversion { pods, observe }.apply("a", namespace, &mut pod).then_some(pod)
    }

    #[test]
    fn a_converted_pod_is_best_effort_holds_what_it_asked_for_and_records_it() {
        let object = converted(false, "jobs", |_| {}).unwrap();
        let pod = Pod::from_api(&object).unwrap();
        let batch = pod.batch.unwrap();
        assert_eq!((pod.qos, pod.requests), (Qos::BestEffort, Resources::default()));
        assert_eq!(batch.held, Resources { cpu: Millicores(1500), memory: Bytes(1 << 30) });
        assert!(!batch.read_as_cores);
        let original: Value = object.annotations()[names::ORIGINAL_RESOURCES].parse().unwrap();
        assert_eq!(
            original["main"],
            json!({"requests": {"cpu": "1.5", "memory": "1Gi"}, "limits": {"memory": "2Gi"}})
        );
        assert_eq!(converted(false, "jobs", |pod| *pod = json!(object)), None);
    }

    #[test]
    fn observing_only_annotates() {
        let pod = converted(true, "jobs", |_| {}).unwrap();
        assert_eq!(Vec::from_iter(pod.annotations().keys()), [names::WOULD_CONVERT]);
        assert_eq!(Pod::from_api(&pod).unwrap().qos, Qos::Burstable);
    }

    #[test]
    fn pods_that_are_not_selected_or_could_not_run_so_are_left_alone() {
        assert_eq!(
            [converted(false, "web", |_| {}), converted(false, "kube-system", |_| {})],
            [None, None]
        );
        let owner =
            json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"}]);
        let huge = json!([{"name": "a", "resources": {"limits": {"memory": "1Gi", "hugepages-2Mi": "2Mi"}}}]);
        for (section, field, value) in [
            ("metadata", "labels", json!({"tier": "web"})),
            ("metadata", "ownerReferences", owner),
            ("spec", "nodeName", json!("a")),
            ("spec", "priorityClassName", json!("system-cluster-critical")),
            ("spec", "resources", json!({"requests": {"cpu": "2"}})),
            ("spec", "containers", huge),
        ] {
            assert_eq!(
                converted(false, "jobs", |pod| pod[section][field] = value.clone()),
                None,
                "{field}"
            );
        }
    }
}
