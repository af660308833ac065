//! The webhook's hooks for new pods, and their answers.

use plimsoll_policy::KindExt;
use std::collections::BTreeSet;

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhook, core::v1 as api};
use kube::{Client, ResourceExt, api::DynamicObject, core::admission::AdmissionRequest};
use serde_json::{Value, json};

use plimsoll_cluster as cluster;
use plimsoll_cluster::Mirror;
use plimsoll_core::{
    model::{containers, names},
    policy::Kind,
};
use plimsoll_policy::{Conversion, cores_to_millicores};

const CONVERT_HOOK: &str = "batch.plimsoll.dev";
const CONVERT_PATH: &str = "/convert";
const MARK_HOOK: &str = "mark.batch.plimsoll.dev";
const MARK_PATH: &str = "/convert/mark";
/// The chart has the hook for this path, since it does not depend on a policy.
const UNITS_PATH: &str = "/convert/units";

/// By the policy's name.
pub(crate) type Conversions = Mirror<Conversion>;

pub(crate) fn watch(client: &Client) -> Conversions {
    let keep = |policy: DynamicObject| {
        serde_json::from_value(policy.data["status"]["conversion"].clone()).ok()
    };
    let kind = Kind::ColocationPolicy.api_resource();
    cluster::custom_mirror(client, (&kind, None), cluster::cached(), keep)
}

/// What one hook does to a pod.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Marks a selected pod. The API server then calls the hook before this one again, at the end.
    Mark,
    /// Converts a marked pod, which it sees only in that second call.
    Convert,
    /// Turns `batch-cpu` that is written in cores into millicores.
    Units,
}

impl Step {
    pub(crate) const ALL: [Self; 3] = [Self::Mark, Self::Convert, Self::Units];

    /// Returns the path at which the webhook serves this step.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Mark => MARK_PATH,
            Self::Convert => CONVERT_PATH,
            Self::Units => UNITS_PATH,
        }
    }

    /// The JSON patch.
    pub(crate) fn patch(
        self,
        request: &AdmissionRequest<api::Pod>,
        conversions: &Conversions,
    ) -> Option<Patch> {
        let sent = request.object.as_ref()?;
        let namespace = request.namespace.as_deref()?;
        let conversions = conversions.borrow();
        let mut policies = conversions.iter().flatten();

        let mut pod = sent.clone();
        match self {
            Self::Mark => {
                if policies.any(|(_, conversion)| conversion.selects(namespace, sent)) {
                    pod.annotations_mut()
                        .insert(names::CONVERSION_PENDING.into(), "true".into());
                }
            }
            Self::Convert if sent.annotations().contains_key(names::CONVERSION_PENDING) => {
                pod.annotations_mut().remove(names::CONVERSION_PENDING);
                for (policy, conversion) in policies {
                    conversion.apply(policy, namespace, &mut pod);
                }
            }
            Self::Convert => {}
            Self::Units => cores_to_millicores(&mut pod),
        }
        difference(sent, &pod)
    }
}

/// Names only the maps that changed, so that fields which this build does not know are kept.
fn difference(before: &api::Pod, after: &api::Pod) -> Option<Patch> {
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

    // The init containers come first, and then the others.
    let spec = before.spec.as_ref()?;
    let init_count = spec.init_containers.as_ref().map_or(0, Vec::len);
    let pairs = containers(spec).zip(containers(after.spec.as_ref()?));
    for (position, (old, new)) in pairs.enumerate() {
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

/// Gives the configuration its hooks for just the namespaces that convert, so that no other pod's
/// creation ever waits for the controller.
pub(crate) fn configure(
    hooks: &mut Vec<MutatingWebhook>,
    conversions: &Conversions,
) -> serde_json::Result<()> {
    let conversions = conversions.borrow();
    let Some(conversions) = conversions.as_ref() else {
        return Ok(());
    };
    hooks.retain(|hook| hook.name != CONVERT_HOOK && hook.name != MARK_HOOK);

    let namespaces: BTreeSet<_> = conversions
        .values()
        .flat_map(|it| &it.pods.namespaces)
        .collect();
    let Some(mut template) = hooks.first().cloned() else {
        return Ok(());
    };
    if namespaces.is_empty() {
        return Ok(());
    }
    template.match_conditions = None;
    template.failure_policy = Some("Ignore".into());
    template.namespace_selector = serde_json::from_value(json!({"matchExpressions": [
        {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}))?;
    template.rules = serde_json::from_value(json!([{"apiGroups": [""], "apiVersions": ["v1"],
        "operations": ["CREATE"], "resources": ["pods"], "scope": "Namespaced"}]))?;

    // A hook is called again only if a later one has changed the pod, so the order matters.
    for (name, path, reinvocation) in [
        (CONVERT_HOOK, CONVERT_PATH, "IfNeeded"),
        (MARK_HOOK, MARK_PATH, "Never"),
    ] {
        let mut hook = template.clone();
        hook.name = name.into();
        hook.reinvocation_policy = Some(reinvocation.into());
        if let Some(service) = &mut hook.client_config.service {
            service.path = Some(path.into());
        }
        hooks.push(hook);
    }
    Ok(())
}
