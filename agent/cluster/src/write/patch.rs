//! The merge patches that bring a Node to an intent. Each is conditional on the version that it
//! was computed from, so that no other writer's change is lost.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as api;
use serde_json::{Map, Value, json};

use plimsoll_core::{
    decide::{AmplifiedSize, DesiredNode, DesiredSize},
    model::{Node, NodeSize, Resource, SizeField, Taint, TaintKeys, names},
};

/// The patch for the Node's taints, if they are not as wanted. A taint that is not `claimed` is
/// left alone, unless its key can only be Plimsoll's.
pub(super) fn taints(
    object: &api::Node,
    wanted: &BTreeSet<Taint>,
    claimed: &BTreeSet<Taint>,
    keys: TaintKeys,
) -> Option<Value> {
    let before = object
        .spec
        .as_ref()
        .and_then(|spec| spec.taints.clone())
        .unwrap_or_default();
    let mut after = before.clone();
    after.retain(|api::Taint { key, .. }| {
        Taint::from_key(key).is_none_or(|taint| {
            let is_foreign = key == taint.key() && !claimed.contains(&taint);
            is_foreign || (wanted.contains(&taint) && key == taint.key_for(keys))
        })
    });
    for taint in wanted {
        let (key, effect) = (taint.key_for(keys).to_owned(), taint.effect().to_owned());
        if !after.iter().any(|present| present.key == key) {
            after.push(api::Taint {
                key,
                effect,
                ..Default::default()
            });
        }
    }
    let version = &object.metadata.resource_version;
    (after != before)
        .then(|| json!({"metadata": {"resourceVersion": version}, "spec": {"taints": after}}))
}

/// For the status subresource, where admission sees it at once. Absent if nothing would change.
pub fn status(node: &Node, intent: &DesiredNode) -> Option<Value> {
    let mut notes = match &intent.size {
        DesiredSize::Keep => Vec::new(),
        DesiredSize::Real => amplification(node, None),
        DesiredSize::Amplified(amplified) => amplification(node, Some(amplified)),
    };
    notes.push((
        names::BATCH_OWNER.into(),
        intent.batch.map(|_| "true".into()),
    ));
    notes.push((
        names::CPU_MANAGER.into(),
        intent.static_cpu_manager.then(|| "static".into()),
    ));
    notes.retain(|(key, value)| node.annotations.get(key) != value.as_ref());

    let mut status = Map::new();
    for field in SizeField::ALL {
        let mut figures = Map::new();
        for each in Resource::ALL {
            if intent.size == DesiredSize::Real && node.status != node.real {
                figures.insert(each.name().into(), node.real.quantity(field, each).into());
            }
            // While the webhook is down, the size guard keeps the old size, and nothing else lowers it.
            if let DesiredSize::Amplified(to) = &intent.size
                && to.size.allocatable.get(each) < node.status.allocatable.get(each)
            {
                figures.insert(each.name().into(), to.size.quantity(field, each).into());
            }
            let [offered, wanted] =
                [node.batch, intent.batch].map(|batch| batch.unwrap_or_default()[each]);
            if offered != wanted {
                figures.insert(
                    names::BATCH[each].into(),
                    json!(wanted.map(|it| it.to_string())),
                );
            }
        }
        if !figures.is_empty() {
            status.insert(field.name().into(), figures.into());
        }
    }
    (!notes.is_empty() || !status.is_empty()).then(|| {
        let notes: Map<_, _> = notes.into_iter().map(|(key, value)| (key, json!(value))).collect();
        json!({"metadata": {"resourceVersion": node.resource_version, "annotations": notes}, "status": status})
    })
}

/// Every annotation of amplification, with no value where it should go.
fn amplification(node: &Node, amplified: Option<&AmplifiedSize>) -> Vec<(String, Option<String>)> {
    let (mut notes, breakdown) = (Vec::new(), amplified.map(|it| &it.breakdown));
    for each in Resource::ALL {
        for field in SizeField::ALL {
            let quantity = |size: NodeSize| size.quantity(field, each);
            notes.push((
                names::original(field, each),
                amplified.map(|_| quantity(node.real)),
            ));
            notes.push((
                names::overcommit(field, each),
                amplified.map(|to| quantity(to.size)),
            ));
        }
        let real = breakdown.map(|it| it.real.quantity(SizeField::Allocatable, each));
        let informed =
            breakdown.filter(|it| it.predicted[each].is_some_and(|it| it.is_from_history()));
        let realtime = breakdown.and_then(|it| it.realtime_ratio(each));
        let predicted = informed.and_then(|it| it.predicted_ratio(each));
        notes.extend([
            (names::computed_for(each), real),
            (
                names::static_ratio(each),
                breakdown.map(|it| it.static_ratio[each].0.to_string()),
            ),
            (
                names::realtime_ratio(each),
                realtime.map(|it| it.to_string()),
            ),
            (
                names::predicted_ratio(each),
                predicted.map(|it| it.to_string()),
            ),
        ]);
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(taints: Value) -> api::Node {
        let size = json!({"cpu": "2", "memory": "4Gi"});
        serde_json::from_value(json!({
            "metadata": {"name": "a", "resourceVersion": "7"},
            "spec": {"taints": taints},
            "status": {"capacity": size, "allocatable": size},
        }))
        .unwrap()
    }

    #[test]
    fn other_writers_taints_survive_and_stale_ones_of_ours_go() {
        let theirs = json!({"key": "gpu", "value": "yes", "effect": "NoExecute"});
        let stale = json!({"key": Taint::CpuPressure.key(), "effect": "NoSchedule"});
        let node = object(json!([theirs, stale]));
        let patch = taints(
            &node,
            &[Taint::Load].into(),
            &Taint::ALL.into(),
            TaintKeys::Usual,
        );
        let ours = json!({"key": "plimsoll.dev/load", "effect": "NoSchedule"});
        let expected =
            json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": [theirs, ours]}});
        assert_eq!(patch, Some(expected));
    }

    #[test]
    fn an_unclaimed_taint_stays_and_a_change_of_keys_replaces_our_own() {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let (katalysts, load) = (
            taint(Taint::CpuPressure.key()),
            BTreeSet::from([Taint::Load]),
        );
        let usual = json!([katalysts, taint("plimsoll.dev/load")]);
        let prefixed = json!([
            katalysts,
            taint("status-taint.cluster-autoscaler.kubernetes.io/plimsoll-load")
        ]);
        for (from, keys, to) in [
            (&usual, TaintKeys::Autoscaler, &prefixed),
            (&prefixed, TaintKeys::Usual, &usual),
        ] {
            let patch = taints(&object(from.clone()), &load, &load, keys).unwrap();
            assert_eq!(patch["spec"]["taints"], *to);
        }
    }

    #[test]
    fn with_nothing_intended_nothing_is_written() {
        let object = object(json!([{"key": "gpu", "effect": "NoExecute"}]));
        assert_eq!(
            taints(
                &object,
                &BTreeSet::new(),
                &Taint::ALL.into(),
                TaintKeys::Usual
            ),
            None
        );
        assert_eq!(
            status(&Node::from_api(&object).unwrap(), &DesiredNode::default()),
            None
        );
    }
}
