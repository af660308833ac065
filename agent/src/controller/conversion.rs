//! Turns new pods' requests into batch resources, where the webhook is used.
//!
//! Both ways of admission go by the `conversion` in each `ColocationPolicy`'s status.

use std::collections::BTreeSet;

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhook, core::v1 as api};
use kube::{Api, Client, api::DynamicObject, core::admission::AdmissionRequest};
use serde_json::{Value, json};

use crate::{
    cluster::{self, Mirror},
    model::Resource,
    policy::{Conversion, Kind},
};

pub const PATH: &str = "/convert";
const HOOK: &str = "batch.plimsoll.dev";

/// By the policy's name.
pub type Conversions = Mirror<Conversion>;

pub fn watch(client: &Client) -> Conversions {
    let keep = |policy: DynamicObject| {
        serde_json::from_value(policy.data["status"]["conversion"].clone()).ok()
    };
    let kind = Kind::ColocationPolicy.api_resource();
    cluster::custom_mirror(client, (&kind, None), cluster::cached(), keep)
}

/// The namespaces in which a LimitRange would refuse a pod that requests no CPU or memory.
pub fn watch_minimums(client: &Client) -> Mirror<String> {
    let keep = |range: api::LimitRange| {
        let items = range.spec.iter().flat_map(|spec| &spec.limits);
        let mut bounds =
            items.flat_map(|item| [&item.min, &item.max_limit_request_ratio]).flatten();
        let refuses =
            bounds.any(|list| Resource::ALL.iter().any(|it| list.contains_key(it.name())));
        range.metadata.namespace.filter(|_| refuses)
    };
    cluster::mirror(Api::all(client.clone()), cluster::cached(), keep)
}

/// The JSON patch.
pub fn patch(
    request: &AdmissionRequest<api::Pod>,
    conversions: &Conversions,
) -> Option<Vec<Value>> {
    let (mut pod, namespace) = (request.object.clone()?, request.namespace.as_deref()?);
    let mut changed = false;
    for (policy, conversion) in conversions.borrow().iter().flatten() {
        changed |= conversion.apply(policy, namespace, &mut pod);
    }
    let add = |path: String, value| json!({"op": "add", "path": path, "value": value});
    let mut steps = vec![add("/metadata/annotations".into(), json!(pod.metadata.annotations))];
    let spec = pod.spec?;
    for (list, containers) in [
        ("initContainers", spec.init_containers.unwrap_or_default()),
        ("containers", spec.containers),
    ] {
        for (index, resources) in
            containers.into_iter().enumerate().filter_map(|it| Some((it.0, it.1.resources?)))
        {
            let fields =
                [("requests", resources.requests), ("limits", resources.limits)].into_iter();
            let path = format!("/spec/{list}/{index}/resources");
            steps.extend(
                fields.filter_map(|(name, it)| Some(add(format!("{path}/{name}"), json!(it?)))),
            );
        }
    }
    Some(if changed { steps } else { Vec::new() })
}

/// Gives the configuration a hook for just the namespaces that convert, so that no other pod's
/// creation ever waits for the controller.
pub fn configure(
    hooks: &mut Vec<MutatingWebhook>,
    conversions: &Conversions,
) -> serde_json::Result<()> {
    let conversions = conversions.borrow();
    let Some(conversions) = conversions.as_ref() else { return Ok(()) };
    hooks.retain(|hook| hook.name != HOOK);
    let namespaces: BTreeSet<_> = conversions.values().flat_map(|it| &it.pods.namespaces).collect();
    let Some(mut hook) = hooks.first().cloned().filter(|_| !namespaces.is_empty()) else {
        return Ok(());
    };
    (hook.name, hook.match_conditions) = (HOOK.into(), None);
    hook.client_config.service.iter_mut().for_each(|service| service.path = Some(PATH.into()));
    hook.namespace_selector = serde_json::from_value(json!({"matchExpressions": [
        {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}))?;
    hook.rules = serde_json::from_value(json!([{"apiGroups": [""], "apiVersions": ["v1"],
        "operations": ["CREATE"], "resources": ["pods"], "scope": "Namespaced"}]))?;
    hooks.push(hook);
    Ok(())
}
