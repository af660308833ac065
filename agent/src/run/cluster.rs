//! In a cluster: watches feed the control thread, and its intents and orders go to the API server.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, runtime::watcher::Config};
use tokio::{sync::watch, time::sleep};

use super::{
    Options, View, backfill,
    links::{Handle, Intended, Outer},
    metrics::Metrics,
    view::{PodList, Rules},
};
use crate::{
    act::{Evictor, NodeWriter, Recorder, Topic, publish_events},
    attempts::{Attempts, bounded},
    cluster::{self, Policies, mirror},
    decide::{Action, Note},
    model::{self, Node, Pod, Rejection},
    site::Site,
    store::State,
};

/// Policies can expire, so they are resolved this often even if nothing changes.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);

pub async fn start(
    name: String,
    options: &Options,
    state: &State,
    recorder: &mut Recorder,
    metrics: &Metrics,
    outer: Outer,
) -> Result<()> {
    let client = cluster::connect().await?;
    let Outer { control, intents, mut orders, outcomes, reports, histories } = outer;
    if let Some(namespace) = options.history_from.clone() {
        tokio::spawn(backfill::run(client.clone(), namespace, reports, histories));
    }
    if let Some(real) = state.real {
        let node = Node { name: name.clone(), real, status: real, ..Node::default() };
        let rules = Rules {
            policy: state.policy.clone(),
            last_good: state.last_good.clone(),
            ..Rules::default()
        };
        control.show(View { node, rules, ..View::default() });
    }
    let policies =
        Policies::watch(&client, options.settings.clone(), state.last_good.clone(), false);
    tokio::spawn(publish_events(client.clone(), name.clone(), recorder.subscribe()));
    let writer = NodeWriter::with_keys(&client, options.site.taint_keys());
    tokio::spawn(write_node(writer, intents, recorder.clone(), metrics.clone()));
    tokio::spawn(watch_node(client.clone(), name, options.site.clone(), policies, control));

    let (evictor, recorder) = (Evictor::new(&client)?, recorder.clone());
    metrics.registry.register(Box::new(evictor.counters.clone()))?;
    tokio::spawn(async move {
        while let Some(order) = orders.recv().await {
            let tell = |note, pod: &Arc<Pod>| recorder.note(note, Topic::Pod(pod.clone()));
            let evicted = evictor.carry_out(&order, tell).await;
            let _ = outcomes.send(evicted.then_some(order.cause)).await;
        }
    });
    Ok(())
}

async fn watch_node(
    client: Client,
    name: String,
    site: Site,
    mut policies: Policies,
    control: Handle,
) {
    // A rejected pod may be deleted at once, so the latest is remembered.
    let (rejected, mut rejection) = watch::channel(None);
    let watch_pods = |selector: String| {
        let (site, rejected) = (site.clone(), rejected.clone());
        let keep = move |pod: api::Pod| {
            let found = Rejection::of(&pod);
            if found > *rejected.borrow() {
                rejected.send_replace(found);
            }
            Pod::from_api(&pod).map(|pod| Arc::new(site.judge(pod)))
        };
        mirror(Api::all(client.clone()), Config::default().fields(&selector), keep)
    };
    let mut bound = watch_pods(cluster::bound_to(&name));
    let mut nominated = watch_pods(cluster::nominated_for(&name));
    let keep = |node: api::Node| Some((Node::from_api(&node)?, model::huge_pages(&node)));
    // It carries the mark of a pause.
    let mut nodes = cluster::prompt_mirror(Api::all(client.clone()), &name, keep);
    loop {
        let mut look = || {
            let (node, huge_pages) = nodes.borrow().as_ref()?.values().next()?.clone();
            Some(View {
                rules: Rules::resolve(policies.current()?, &node.target()),
                pods: PodList::Watched(bound.borrow().as_ref()?.values().cloned().collect()),
                nominated: nominated.borrow().as_ref()?.values().map(|pod| pod.requests).sum(),
                rejection: rejection.borrow().clone(),
                huge_pages,
                node,
            })
        };
        if let Some(view) = look() {
            control.show(view);
        }
        tokio::select! {
            _ = nodes.changed() => {}
            _ = bound.changed() => {}
            _ = nominated.changed() => {}
            _ = rejection.changed() => {}
            () = policies.changed() => {}
            () = sleep(RESOLVE_INTERVAL) => {}
        }
    }
}

async fn write_node(
    mut writer: NodeWriter,
    mut intents: watch::Receiver<Option<Intended>>,
    recorder: Recorder,
    metrics: Metrics,
) {
    let mut attempts = Attempts::default();
    while intents.changed().await.is_ok() {
        let Some(Intended { node, intent, claimed }) = intents.borrow_and_update().clone() else {
            continue;
        };
        let outcome = bounded(writer.apply_claimed(&node, &intent, &claimed)).await;
        metrics.node_write_failures.inc_by(outcome.is_err().into());
        // While admission is down the writer pauses between its tries, which is no success.
        if (outcome.is_err() || node.is_as_published())
            && let Some(failure) =
                attempts.news(format_args!("update Node {}", node.name), &outcome)
        {
            recorder.note(Note::new(Action::Degraded, failure), Topic::Node);
        }
    }
}
