//! The webhook's hooks that convert new pods: their configuration, and the patches that they
//! return.
//!
//! Conversion takes two hooks, so that it comes last. The API server calls `Convert` first, which
//! does nothing yet, and then `Mark`, which annotates a selected pod. That change makes the API
//! server call `Convert` again at the end, and the marked pod is then converted.

use std::collections::BTreeSet;

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhook, core::v1 as api};
use kube::{Client, ResourceExt, api::DynamicObject, core::admission::AdmissionRequest};
use plimsoll_cluster::{self as cluster, ReflectorCache};
use plimsoll_core::{
    model::{containers, names},
    policy::Kind,
};
use plimsoll_policy::{Conversion, KindExt, cores_to_millicores};
use serde_json::{Value, json};

// The hooks' names in the `MutatingWebhookConfiguration`.
const CONVERT_HOOK_NAME: &str = "batch.plimsoll.dev";
const MARK_HOOK_NAME: &str = "mark.batch.plimsoll.dev";

/// The conversion of each `ColocationPolicy` that has one, by the policy's name.
pub(crate) type Conversions = ReflectorCache<Conversion>;

/// Watches `status.conversion` of every `ColocationPolicy`.
pub(crate) fn watch(client: &Client) -> Conversions {
    let conversion_of = |policy: DynamicObject| {
        serde_json::from_value(policy.data["status"]["conversion"].clone()).ok()
    };
    let kind = Kind::ColocationPolicy.api_resource();
    let config = cluster::watch_from_cache();
    cluster::reflect_optional_kind(client, &kind, None, config, conversion_of)
}

/// A hook that the webhook serves for new pods.
#[derive(Clone, Copy)]
pub(crate) enum ConversionHook {
    /// Annotates a pod that a policy selects.
    Mark,
    /// Converts a pod that has that annotation, and removes the annotation.
    Convert,
    /// Turns `batch-cpu` that is written in cores into millicores. This hook depends on no policy,
    /// so the chart configures it.
    Units,
}

impl ConversionHook {
    pub(crate) const ALL: [Self; 3] = [Self::Mark, Self::Convert, Self::Units];

    /// Returns the path at which the webhook serves this hook.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Mark => "/convert/mark",
            Self::Convert => "/convert",
            Self::Units => "/convert/units",
        }
    }

    /// Returns this hook's changes to the pod, or `None` if the request is incomplete.
    pub(crate) fn patch(
        self,
        request: &AdmissionRequest<api::Pod>,
        conversions: &Conversions,
    ) -> Option<Patch> {
        let original = request.object.as_ref()?;
        let namespace = request.namespace.as_deref()?;

        let mut pod = original.clone();
        match self {
            Self::Mark => mark_if_selected(&mut pod, namespace, conversions),
            Self::Convert => convert_if_marked(&mut pod, namespace, conversions),
            Self::Units => cores_to_millicores(&mut pod),
        }
        patch_between(original, &pod)
    }
}

fn mark_if_selected(pod: &mut api::Pod, namespace: &str, conversions: &Conversions) {
    let is_selected = conversions
        .borrow()
        .iter()
        .flatten()
        .any(|(_, conversion)| conversion.selects(namespace, pod));

    if is_selected {
        pod.annotations_mut()
            .insert(names::CONVERSION_PENDING.into(), "true".into());
    }
}

fn convert_if_marked(pod: &mut api::Pod, namespace: &str, conversions: &Conversions) {
    if !pod.annotations().contains_key(names::CONVERSION_PENDING) {
        return;
    }

    pod.annotations_mut().remove(names::CONVERSION_PENDING);
    for (policy_name, conversion) in conversions.borrow().iter().flatten() {
        conversion.apply(policy_name, namespace, pod);
    }
}

/// Returns a patch that replaces only the annotations, labels, requests and limits that changed, so
/// that the pod keeps any fields which this build does not know.
fn patch_between(before: &api::Pod, after: &api::Pod) -> Option<Patch> {
    let mut operations = Vec::new();
    let mut set_if_changed = |path: &[&str], old: Value, new: Value| {
        if old != new {
            operations.push(PatchOperation::Add(AddOperation {
                path: PointerBuf::from_tokens(path.iter().copied()),
                value: new,
            }));
        }
    };

    set_if_changed(
        &["metadata", "annotations"],
        json!(before.annotations()),
        json!(after.annotations()),
    );
    set_if_changed(
        &["metadata", "labels"],
        json!(before.labels()),
        json!(after.labels()),
    );

    // `containers` yields the init containers first, and then the others.
    let old_spec = before.spec.as_ref()?;
    let new_spec = after.spec.as_ref()?;
    let init_count = old_spec.init_containers.as_ref().map_or(0, Vec::len);
    for (position, (old, new)) in containers(old_spec).zip(containers(new_spec)).enumerate() {
        let (Some(old), Some(new)) = (&old.resources, &new.resources) else {
            continue;
        };
        let (list, index) = match position.checked_sub(init_count) {
            Some(index) => ("containers", index.to_string()),
            None => ("initContainers", position.to_string()),
        };

        set_if_changed(
            &["spec", list, &index, "resources", "requests"],
            json!(old.requests),
            json!(new.requests),
        );
        set_if_changed(
            &["spec", list, &index, "resources", "limits"],
            json!(old.limits),
            json!(new.limits),
        );
    }
    Some(Patch(operations))
}

/// Replaces the `Convert` and `Mark` hooks in the webhook's configuration.
///
/// They cover only the namespaces in which pods are converted, so that no other pod's creation ever
/// waits for the controller. Nothing changes until the policies have been listed.
pub(crate) fn configure_hooks(
    hooks: &mut Vec<MutatingWebhook>,
    conversions: &Conversions,
) -> serde_json::Result<()> {
    let conversions = conversions.borrow();
    let Some(conversions) = conversions.as_ref() else {
        return Ok(());
    };
    hooks.retain(|hook| hook.name != CONVERT_HOOK_NAME && hook.name != MARK_HOOK_NAME);

    let namespaces: BTreeSet<_> = conversions
        .values()
        .flat_map(|conversion| &conversion.pods.namespaces)
        .collect();
    if namespaces.is_empty() {
        return Ok(());
    }
    let Some(chart_hook) = hooks.first() else {
        return Ok(());
    };

    let template = hook_for_new_pods(chart_hook, &namespaces)?;
    let from_template = |name: &str, hook: ConversionHook, reinvocation_policy: &str| {
        let mut webhook = template.clone();
        webhook.name = name.into();
        webhook.reinvocation_policy = Some(reinvocation_policy.into());
        if let Some(service) = &mut webhook.client_config.service {
            service.path = Some(hook.path().into());
        }
        webhook
    };

    // A hook is called again only if a later one has changed the pod, so the order matters.
    hooks.extend([
        from_template(CONVERT_HOOK_NAME, ConversionHook::Convert, "IfNeeded"),
        from_template(MARK_HOOK_NAME, ConversionHook::Mark, "Never"),
    ]);
    Ok(())
}

/// Returns a copy of one of the chart's hooks that matches the creation of pods in these
/// namespaces.
fn hook_for_new_pods(
    chart_hook: &MutatingWebhook,
    namespaces: &BTreeSet<&String>,
) -> serde_json::Result<MutatingWebhook> {
    let namespace_selector = json!({
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces},
        ],
    });
    let rules = json!([{
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
        "scope": "Namespaced",
    }]);

    Ok(MutatingWebhook {
        match_conditions: None,
        failure_policy: Some("Ignore".into()),
        namespace_selector: serde_json::from_value(namespace_selector)?,
        rules: serde_json::from_value(rules)?,
        ..chart_hook.clone()
    })
}
