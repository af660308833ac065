//! Watches the pods that are bound to this node, and those that are nominated for it.
//!
//! A pod is *nominated* when the scheduler has preempted others to make space for it, and has not
//! bound it yet.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ObjectMeta};
use plimsoll_cluster::{self as cluster, ReflectorCache};
use plimsoll_core::model::{self, CoreRejection, Pod, Resources};
use plimsoll_policy::InstallOptions;
use serde::Deserialize;
use tokio::sync::watch;

/// The watches of one node's pods.
pub(super) struct PodWatch {
    pub(super) bound: ReflectorCache<Arc<Pod>>,
    /// The sum of the nominated pods' requests. It is `None` until they have been listed.
    pub(super) nominated_requests: watch::Receiver<Option<Resources>>,
    /// The latest pod that kubelet has rejected for lack of exclusive cores. It is kept apart from
    /// the cache, since a rejected pod may be deleted at once.
    pub(super) latest_rejection: watch::Receiver<Option<CoreRejection>>,
}

impl PodWatch {
    pub(super) fn start(client: &Client, node_name: &str, install_options: InstallOptions) -> Self {
        let (rejection_sender, latest_rejection) = watch::channel(None);
        let (preemption_sender, preemptions) = watch::channel(());

        let on_pod = move |slim: SlimPod| {
            let is_later_rejection = slim.rejection > *rejection_sender.borrow();
            if is_later_rejection {
                rejection_sender.send_replace(slim.rejection);
            }
            if slim.is_preempted {
                preemption_sender.send_replace(());
            }
            Some(Arc::new(install_options.apply_overrides(slim.pod?)))
        };
        let on_this_node = cluster::watch_from_cache().fields(&cluster::bound_to(node_name));
        let bound = cluster::reflect(Api::all(client.clone()), on_this_node, on_pod);

        let nominated_requests =
            cluster::poll_nominated_requests(client.clone(), node_name, preemptions);

        Self {
            bound,
            nominated_requests,
            latest_rejection,
        }
    }
}

/// The parts of a pod that the agent needs.
///
/// Each pod is reduced to this as soon as it is parsed, since in a list of whole pods each one
/// takes 60 KiB.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = api::Pod)]
#[serde(from = "api::Pod")]
struct SlimPod {
    metadata: ObjectMeta,
    pod: Option<Pod>,
    rejection: Option<CoreRejection>,
    is_preempted: bool,
}

impl From<api::Pod> for SlimPod {
    fn from(whole: api::Pod) -> Self {
        Self {
            pod: Pod::from_api(&whole),
            rejection: CoreRejection::of(&whole),
            is_preempted: model::is_preempted(&whole),
            metadata: ObjectMeta {
                name: whole.metadata.name,
                namespace: whole.metadata.namespace,
                resource_version: whole.metadata.resource_version,
                ..ObjectMeta::default()
            },
        }
    }
}
