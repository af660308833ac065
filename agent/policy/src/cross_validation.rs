//! Checks policy objects against each other, and against the namespace in which they must be.
//!
//! A version that fails here is valid in itself, but has cluster errors: it does not govern a
//! cluster, and the object's last good version stays in force. Each function decides which version
//! is in force for all the objects of one kind.
//!
//! An allow list is a `KatalystCustomConfig`. It names the labels that an `AdminQoSConfiguration`
//! may select by, and no `AdminQoSConfiguration` is in force without one.

use plimsoll_core::policy::{Source, VOLCANO_NAMESPACES};

use crate::{
    clashes::{ClashIndex, NodeClaim},
    object::PolicyObject,
    schema::{
        Policy,
        allow_list::{KatalystCustomConfig, missing_allow_list_message},
        eviction::AdminQoSConfiguration,
        volcano::VolcanoConfigMap,
    },
};

/// The one `KatalystCustomConfig` that is in force for `AdminQoSConfiguration`s.
#[derive(Clone, Copy)]
pub(crate) struct ActiveAllowList<'a> {
    pub object: &'a PolicyObject<KatalystCustomConfig>,
    policy: &'a KatalystCustomConfig,
}

impl<'a> ActiveAllowList<'a> {
    pub(crate) fn find(objects: &'a [PolicyObject<KatalystCustomConfig>]) -> Option<Self> {
        for object in objects {
            if let Some(policy) = object.in_force()
                && policy.targets_eviction
            {
                return Some(Self { object, policy });
            }
        }
        None
    }
}

/// Accepts every valid version, for a kind that has no namespace and cannot clash.
pub(crate) fn accept_valid_versions<P: Policy>(objects: &mut [PolicyObject<P>]) {
    for object in objects {
        object.select_version(|_, _| Vec::new());
    }
}

/// Refuses the copies of Volcano's ConfigMap that are outside Volcano's namespaces.
pub(crate) fn validate_config_maps(objects: &mut [PolicyObject<VolcanoConfigMap>]) {
    for object in objects {
        object.select_version(|object, _| namespace_errors(object, &VOLCANO_NAMESPACES));
    }
}

/// Refuses the allow lists outside `namespace`, and all but the oldest of those for eviction.
pub(crate) fn validate_allow_lists(
    objects: &mut [PolicyObject<KatalystCustomConfig>],
    namespace: &str,
) {
    objects.sort_by_key(|object| (object.created, object.source.clone()));

    let mut oldest: Option<Source> = None;
    for object in objects {
        object.select_version(|object, policy| {
            let mut errors = namespace_errors(object, &[namespace]);
            if policy.targets_eviction
                && let Some(oldest) = &oldest
            {
                errors.push(format!(
                    "spec.targetType: {oldest} has the same target; merge this one into it"
                ));
            }
            errors
        });

        if let Some(policy) = object.in_force()
            && policy.targets_eviction
        {
            oldest = Some(object.source.clone());
        }
    }
}

/// Refuses the `AdminQoSConfiguration`s that are outside `namespace`, that select by a label which
/// the allow list lacks, or that clash with another.
pub(crate) fn validate_eviction_policies(
    objects: &mut [PolicyObject<AdminQoSConfiguration>],
    allow_list: Option<ActiveAllowList>,
    namespace: &str,
) {
    // A clash is blamed on the later object in this order: the one that was just edited, or else
    // the newer.
    objects.sort_by_key(|object| {
        let was_edited = !object.is_unchanged();
        (was_edited, object.created, object.source.clone())
    });

    let mut accepted = ClashIndex::default();
    for object in objects {
        object.select_version(|object, policy| {
            let mut errors = namespace_errors(object, &[namespace]);
            if let Err(error) = check_allow_list(object, policy, allow_list, namespace) {
                errors.push(error);
            }
            if let Some(error) = accepted.find_clash(&node_claim(object, policy)) {
                errors.push(error);
            }
            errors
        });

        if let Some(policy) = object.in_force() {
            accepted.insert(node_claim(object, policy));
        }
        if allow_list.is_none() {
            object.suspend();
        }
    }
}

fn check_allow_list(
    object: &PolicyObject<AdminQoSConfiguration>,
    policy: &AdminQoSConfiguration,
    allow_list: Option<ActiveAllowList>,
    namespace: &str,
) -> Result<(), String> {
    match allow_list {
        Some(list) => list.policy.check(&policy.nodes, &list.object.source),
        // Files may be validated one at a time, so there a missing list is only a warning.
        None if object.is_from_file() => Ok(()),
        None => Err(missing_allow_list_message(namespace)),
    }
}

fn node_claim(
    object: &PolicyObject<AdminQoSConfiguration>,
    policy: &AdminQoSConfiguration,
) -> NodeClaim {
    NodeClaim {
        source: object.source.clone(),
        created: object.created,
        nodes: policy.nodes.clone(),
    }
}

/// Returns one error if the object is outside `namespaces`, and otherwise none.
fn namespace_errors<P: Policy>(object: &PolicyObject<P>, namespaces: &[&str]) -> Vec<String> {
    if object.is_in_namespace(namespaces) {
        return Vec::new();
    }

    let choices = namespaces.join(" or ");
    vec![format!(
        "metadata.namespace: the object is ignored in this namespace; use {choices}"
    )]
}
