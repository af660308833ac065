//! Reads what placement needs, to find a pod and a node that would admit it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1 as api, storage::v1::CSINode};
use kube::{Api, Client, ResourceExt, api::GetParams};

use super::{
    namespace::NamespacePods,
    placement::{Mover, claims, declared_features},
};
use plimsoll_cluster as cluster;
use plimsoll_cluster::Mirror;
use plimsoll_core::{
    decide::{Choice, Movable},
    model::Node,
};

/// How many nodes' pods one search may list.
const LISTS: usize = 6;

/// The namespaces that one pass has listed, so that its searches share them.
pub(super) type Namespaces = BTreeMap<String, NamespacePods>;

/// The first choice that one of its targets would admit, or why the best is not admitted.
pub(super) async fn admitted<'a>(
    client: &Client,
    from: &str,
    choices: &[Choice<'a>],
    all_nodes: &Mirror<Node>,
    namespaces: &mut Namespaces,
) -> Result<Result<(&'a Movable, &'a String), String>> {
    let node_api = Api::<api::Node>::all(client.clone());
    let own_node = node_api.get_with(from, &GetParams::any()).await?;
    let neighbours = cluster::cached_pods(client, &cluster::bound_to(from)).await?;
    let (mut nodes, mut lists, mut reasons) = (BTreeMap::new(), 0, Vec::new());
    for Choice {
        pod: movable,
        targets,
    } in choices
    {
        let pod = neighbours
            .iter()
            .find(|it| it.metadata.uid.as_ref() == Some(&movable.uid.0));
        let Some((pod, spec)) = pod.and_then(|pod| Some((pod, pod.spec.as_ref()?))) else {
            continue;
        };
        let (namespace, name) = (&movable.workload.namespace, &movable.name);
        let volumes = volumes(client, namespace, spec).await?;
        let mover = Mover {
            pod,
            spec,
            volumes,
            features: declared_features(&own_node),
        };
        if let Err(why) = mover.can_be_judged(&neighbours) {
            reasons.push(format!("{namespace}/{name} stays, since {why}"));
            continue;
        }

        if !namespaces.contains_key(namespace) {
            namespaces.insert(
                namespace.clone(),
                NamespacePods::list(client, namespace).await?,
            );
        }
        let others = &namespaces[namespace];
        if let Err(why) = others.can_spare(pod) {
            reasons.push(format!("{namespace}/{name} stays, since {why}"));
            continue;
        }

        for target in targets {
            if !nodes.contains_key(target) {
                nodes.insert(target, node_api.get_with(target, &GetParams::any()).await?);
            }
            let mut verdict = mover.suits(&nodes[target]);
            if verdict.is_ok() {
                let all_nodes = all_nodes.borrow();
                let all_nodes = all_nodes
                    .as_ref()
                    .context("the Nodes have not been listed yet")?;
                verdict = others.allow(pod, &nodes[target], all_nodes);
            }
            if verdict.is_ok() {
                if lists == LISTS {
                    break;
                }
                lists += 1;
                let pods = cluster::cached_pods(client, &cluster::bound_to(target)).await?;
                let drivers = Api::<CSINode>::all(client.clone()).get_opt(target).await?;
                verdict = mover.fits(&nodes[target], &pods, drivers.as_ref());
            }
            match verdict {
                Ok(()) => return Ok(Ok((movable, target))),
                Err(why) => reasons.push(format!("{namespace}/{name} stays, since {target} {why}")),
            }
        }
    }
    Ok(Err(reasons
        .into_iter()
        .next()
        .unwrap_or("its pods have left".into())))
}

async fn volumes(
    client: &Client,
    namespace: &str,
    spec: &api::PodSpec,
) -> Result<Vec<api::PersistentVolume>> {
    let mut volumes = Vec::new();
    for name in claims(spec) {
        let claim: api::PersistentVolumeClaim =
            Api::namespaced(client.clone(), namespace).get(name).await?;
        let unbound = format!("the claim {namespace}/{} has no volume", claim.name_any());
        let volume = claim
            .spec
            .and_then(|spec| spec.volume_name)
            .context(unbound)?;
        volumes.push(Api::all(client.clone()).get(&volume).await?);
    }
    Ok(volumes)
}
