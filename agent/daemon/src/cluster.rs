//! In a cluster: watches feed the control thread, and its intents and orders go to the API server.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, api::ObjectMeta};
use serde::Deserialize;
use tokio::{sync::watch, time::sleep};

use super::{
    Options, backfill,
    daemon_sets::{DaemonSets, Present},
    evictions::Evictions,
    links::{Handle, Outer},
    metrics::Metrics,
};
use crate::size_guard::SizeGuard;
use plimsoll_cluster as cluster;
use plimsoll_cluster::FailureLog;
use plimsoll_cluster::with_timeout;
use plimsoll_cluster::{
    AutoscalerWatch, Mirror, Policies, mirror,
    write::{Evictor, NodeWriter, budget::EvictionBudget, publish_events},
};
use plimsoll_core::{
    decide::{
        Event, EventReason, EventSubject, NodeUpdate, PodList, State, View, size_guard::GuardedNode,
    },
    model::{self, ClusterPause, CoreRejection, Node, NodeHealth, Pod, TaintKeys},
};
use plimsoll_node::state::Recorder;
use plimsoll_policy::InstallOptions;

/// Policies can expire, so they are resolved this often even if nothing changes.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);

/// What is needed of a pod, taken as soon as it is parsed: a list of whole ones takes 60 KiB each.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = api::Pod)]
#[serde(from = "api::Pod")]
struct BoundPod {
    metadata: ObjectMeta,
    pod: Option<Pod>,

    rejection: Option<CoreRejection>,
    preempted: bool,
}

impl From<api::Pod> for BoundPod {
    fn from(whole: api::Pod) -> Self {
        let pod = Pod::from_api(&whole);
        let (rejection, preempted) = (CoreRejection::of(&whole), model::is_preempted(&whole));
        let ObjectMeta {
            name,
            namespace,
            resource_version,
            ..
        } = whole.metadata;
        let metadata = ObjectMeta {
            name,
            namespace,
            resource_version,
            ..Default::default()
        };
        Self {
            metadata,
            pod,
            rejection,
            preempted,
        }
    }
}

pub(crate) async fn start(
    name: String,
    options: &Options,
    state: &State,
    recorder: &mut Recorder,
    metrics: &Metrics,
    outer: Outer,
) -> Result<()> {
    let client = cluster::connect().await?;
    let Outer {
        control,
        intents,
        orders,
        reservations,
        reports,
        inputs,
    } = outer;
    if let Some(namespace) = options.history_from.clone() {
        tokio::spawn(backfill::run(
            client.clone(),
            namespace,
            reports,
            inputs.clone(),
        ));
    }
    state
        .view(&name)
        .into_iter()
        .for_each(|view| control.show(view));
    let policies = Policies::watch(
        &client,
        options.settings.clone(),
        state.last_good.clone(),
        false,
    );
    tokio::spawn(publish_events(
        client.clone(),
        name.clone(),
        recorder.subscribe(),
    ));
    let namespace = options.namespace.as_deref();
    let autoscaler = cluster::watch_autoscaler(&client, namespace.unwrap_or(cluster::NAMESPACE));
    let daemon_sets = watch::Sender::default();
    let updates = NodeUpdates {
        writer: NodeWriter::new(&client, TaintKeys::Usual),
        daemon_sets: DaemonSets::new(&client, recorder.clone(), daemon_sets.subscribe()),
        install_options: options.install_options.clone(),
        autoscaler: autoscaler.clone(),
    };
    tokio::spawn(write_node(
        updates,
        intents,
        recorder.clone(),
        metrics.clone(),
    ));
    let budget =
        namespace.map(|it| EvictionBudget::new(&client, it, &name, options.budget.limits()).into());
    let pause = namespace.map(|it| cluster::watch_pause(&client, it));
    let guarded = watch::Sender::new(None);
    let guard = SizeGuard::new(&client, recorder.clone(), &metrics.registry)?;
    tokio::spawn(guard.run(guarded.subscribe()));
    let install_options = options.install_options.clone();
    let watchers = Watchers {
        control,
        guarded,
        daemon_sets,
    };
    tokio::spawn(watch_node(
        client.clone(),
        name,
        install_options,
        policies,
        pause,
        autoscaler,
        watchers,
    ));

    let evictor = Arc::new(Evictor::new(&client)?);
    metrics
        .registry
        .register(Box::new(evictor.counters.clone()))?;
    let evictions = Evictions {
        evictor,
        budget,
        recorder: recorder.clone(),
        inputs,
    };
    tokio::spawn(evictions.clone().reserve(reservations));
    tokio::spawn(evictions.evict(orders));
    Ok(())
}

/// Those who are told of each change of the node and its pods.
struct Watchers {
    control: Handle,
    guarded: watch::Sender<Option<GuardedNode>>,
    daemon_sets: watch::Sender<Present>,
}

async fn watch_node(
    client: Client,
    name: String,
    install_options: InstallOptions,
    mut policies: Policies,
    pause: Option<Mirror<ClusterPause>>,
    mut autoscaler: AutoscalerWatch,
    watchers: Watchers,
) {
    let Watchers {
        control,
        guarded,
        daemon_sets,
    } = watchers;
    // A rejected pod may be deleted at once, so the latest is remembered.
    let (rejected, mut rejection) = watch::channel(None);
    let (preempted, preemptions) = watch::channel(());
    let pod_overrides = install_options.clone();
    let keep = move |seen: BoundPod| {
        if seen.rejection > *rejected.borrow() {
            rejected.send_replace(seen.rejection);
        }
        seen.preempted.then(|| preempted.send_replace(()));
        Some(Arc::new(pod_overrides.apply_overrides(seen.pod?)))
    };
    let here = cluster::cached().fields(&cluster::bound_to(&name));
    let mut bound = mirror(Api::all(client.clone()), here, keep);
    let mut nominated = cluster::nominated_requests(client.clone(), &name, preemptions);
    // Without a namespace there is neither a budget nor a pause of the cluster.
    let (budgeted, unpaused) = (
        pause.is_some(),
        watch::Sender::new(Some(Default::default())),
    );
    let mut pause = pause.unwrap_or_else(|| unpaused.subscribe());
    let keep = |node: api::Node| Some((Node::from_api(&node)?, NodeHealth::of(&node)));
    // It carries the mark of a pause.
    let mut nodes = cluster::prompt_mirror(Api::all(client.clone()), &name, keep);
    loop {
        // The size guard does not wait for the policies, which an outage may keep away for longer.
        let look_for_guard = || {
            let (node, health) = nodes.borrow().as_ref()?.values().next()?.clone();
            let requests = bound
                .borrow()
                .as_ref()?
                .values()
                .map(|pod| pod.requests)
                .sum();
            Some(GuardedNode {
                node,
                health,
                requests,
            })
        };
        guarded.send_replace(look_for_guard());

        let daemon_set =
            |pod: &Pod| Some(format!("{}/{}", pod.namespace, pod.daemon_set.as_ref()?));
        let present = bound
            .borrow()
            .iter()
            .flatten()
            .filter_map(|(_, pod)| daemon_set(pod))
            .collect();
        daemon_sets.send_replace(present);

        let mut look = || {
            policies.set_cluster_autoscaler((*autoscaler.borrow())?);
            let (node, _) = nodes.borrow().as_ref()?.values().next()?.clone();
            let node = node.with_cluster_pause(pause.borrow().as_ref()?.values().next());
            let pods: Vec<_> = bound.borrow().as_ref()?.values().cloned().collect();

            Some(View {
                rules: policies
                    .current()?
                    .rules_for(&plimsoll_policy::Target::of(&node), Timestamp::now()),
                pods: PodList::Watched(pods),
                nominated: (*nominated.borrow())?,
                rejection: rejection.borrow().clone(),

                kubelet_eviction_threshold: install_options
                    .kubelet_eviction_threshold(node.real.capacity.memory),
                budgeted,
                node,
            })
        };
        if let Some(view) = look() {
            control.show(view);
        }
        tokio::select! {
            _ = nodes.changed() => {}
            _ = bound.changed() => {}
            _ = pause.changed() => {}
            _ = autoscaler.changed() => {}
            _ = nominated.changed() => {}
            _ = rejection.changed() => {}
            () = policies.changed() => {}
            () = sleep(RESOLVE_INTERVAL) => {}
        }
    }
}

/// What the writes to the Node need.
struct NodeUpdates {
    writer: NodeWriter,
    daemon_sets: DaemonSets,
    install_options: InstallOptions,
    autoscaler: AutoscalerWatch,
}

async fn write_node(
    updates: NodeUpdates,
    mut intents: watch::Receiver<Option<Box<NodeUpdate>>>,
    recorder: Recorder,
    metrics: Metrics,
) {
    let NodeUpdates {
        mut writer,
        mut daemon_sets,
        install_options,
        autoscaler,
    } = updates;
    let mut failure_log = FailureLog::default();
    while intents.changed().await.is_ok() {
        let Some(intended) = intents.borrow_and_update().clone() else {
            continue;
        };
        let Some(autoscaler_runs) = *autoscaler.borrow() else {
            continue;
        };
        writer.set_taint_keys(install_options.taint_keys(autoscaler_runs));

        let NodeUpdate {
            node,
            intent,
            claimed,
        } = &*intended;
        let outcome = with_timeout(writer.reconcile(node, intent, claimed)).await;
        metrics.node_write_failures.inc_by(outcome.is_err().into());
        // While admission is down the writer pauses between its tries, which is no success.
        let what = format!("update Node {}", node.name);
        if (outcome.is_err() || node.status_is_in_sync())
            && let Some(failure) = failure_log.unreported(what, &outcome)
        {
            recorder.note(
                Event::new(EventReason::Degraded, failure),
                EventSubject::Node,
            );
        }

        if outcome.is_ok() {
            let admitted = daemon_sets.admit(&writer, &intended).await;
            failure_log.report("let a DaemonSet's pod onto the tainted node", admitted);
        }
    }
}
