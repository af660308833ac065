//! Many agents ask a real API server's budget at once, with the agent's own code and rights. Their
//! nodes and their pressure are made up. `cargo xtask lab scale storm` prepares the lab for it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1 as api;
use kube::{Api, Client, Config, api::ListParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::overrun::{self, Eviction};
use plimsoll_cluster as cluster;
use plimsoll_cluster::{
    Access, DEFAULT_NAMESPACE,
    write::{Evictor, budget::EvictionBudget},
};
use plimsoll_core::{
    decide::{CYCLE, Candidate, EvictionCause, EvictionOrder, Grant, budget::BudgetLimits},
    model::{Pod, Workload, names::objects::AGENT},
    policy::Source,
};

const PODS_A_NODE: usize = 3;
/// Workloads of these sizes take turns, so that both limits bind.
const SIZES: [usize; 4] = [3, 8, 40, 99];
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 1000)]
    agents: usize,
    /// The budget's window. The storm lasts five, and every agent restarts in the middle
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = plimsoll_core::text::parse_duration)]
    window: Duration,
    #[command(flatten)]
    access: Access,
}

/// It has a namespace of each workload's own.
async fn populate(admin: &Client, agents: usize) -> Result<BTreeMap<Workload, usize>> {
    let create = async |object: Value| {
        let (group, version) = object["apiVersion"]
            .as_str()
            .and_then(|it| it.split_once('/'))
            .unwrap_or(("", "v1"));
        let kind =
            cluster::api_resource([group, version, object["kind"].as_str().unwrap_or_default()]);
        let api = cluster::dynamic_api(admin, object["metadata"]["namespace"].as_str(), &kind);
        let made = api
            .create(
                &Default::default(),
                &serde_json::from_value(object.clone())?,
            )
            .await?;
        if object["status"].is_object() {
            let name = made.metadata.name.unwrap_or_default();
            cluster::merge_patch_status(&api, &name, &json!({"status": object["status"]})).await?;
        }
        anyhow::Ok(())
    };
    let (mut sizes, mut pods) = (BTreeMap::new(), Vec::new());
    let spec = json!({"containers": [{"name": "main", "image": "none"}], "terminationGracePeriodSeconds": 30});
    for (number, size) in SIZES.into_iter().cycle().enumerate() {
        let (namespace, labels) = (format!("storm-{number}"), json!({"app": "web"}));
        let named = |name: &str| json!({"name": name, "namespace": namespace});
        if pods.len() >= agents * PODS_A_NODE {
            break;
        }
        create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))
            .await?;
        create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": named("default")}))
            .await?;
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        create(json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": named("web"), "status": {"replicas": size},
            "spec": {"replicas": size, "selector": {"matchLabels": labels}, "template": template},
        })).await?;
        for _ in 0..size {
            let metadata = named(&format!("web-{}", pods.len()));
            let mut pod =
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
            pod["metadata"]["ownerReferences"] = json!([owner]);
            pod["metadata"]["labels"] = json!({"storm": "true"});
            pod["spec"]["nodeName"] = format!("storm-{}", pods.len() % agents).into();
            pods.push(pod);
        }
        sizes.insert(
            Workload {
                namespace,
                kind: "ReplicaSet".into(),
                name: "web".into(),
            },
            size,
        );
    }
    stream::iter(pods)
        .map(create)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    let sets = cluster::dynamic_api(
        admin,
        Some(DEFAULT_NAMESPACE),
        &cluster::api_resource(["apps", "v1", "DaemonSet"]),
    );
    cluster::merge_patch_status(
        &sets,
        AGENT,
        &json!({"status": {"desiredNumberScheduled": agents}}),
    )
    .await?;
    Ok(sizes)
}

async fn pods(admin: &Client) -> Result<Vec<(String, Pod)>> {
    let (all, mut pods) = (Api::<api::Pod>::all(admin.clone()), Vec::new());
    let placed = |it: api::Pod| Some((it.spec.as_ref()?.node_name.clone()?, Pod::from_api(&it)?));
    cluster::for_each_object(&all, ListParams::default().labels("storm"), |it| {
        pods.extend(placed(it))
    })
    .await?;
    Ok(pods)
}

/// By the API server's own count.
async fn requests(admin: &Client) -> Result<f64> {
    let page = admin
        .request_text(hyper::Request::get("/metrics").body(Vec::new())?)
        .await?;
    let series = page
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total{"));
    Ok(series
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum())
}

/// Under pressure until `end`, or until it has no pod left.
async fn agent(
    client: &Client,
    node: &str,
    limits: BudgetLimits,
    pods: &mut Vec<Candidate>,
    end: Instant,
) -> Result<()> {
    let (budget, evictor) = (
        EvictionBudget::new(client, DEFAULT_NAMESPACE, node, limits),
        Evictor::new(client)?,
    );
    while Instant::now() < end && !pods.is_empty() {
        let (source, reason, candidates) = (
            Source::Flag("storm".into()),
            plimsoll_core::decide::EvictionReason::Drain {
                node: String::new(),
            },
            pods.clone(),
        );
        let mut order = EvictionOrder {
            cause: EvictionCause::CpuPressure,
            source,
            reason,
            candidates,
        };
        let pause = match budget.reserve(&order, &evictor, |_, _| ()).await {
            Grant::Go(uid) => {
                sleep(CYCLE).await;
                order.candidates = pods.extract_if(.., |each| each.pod.uid == uid).collect();
                evictor.evict(&order, |_, _| ()).await;
                COOLDOWN
            }
            Grant::Wait { retry, .. } => retry,
            Grant::Nothing => CYCLE,
        };
        sleep(pause.min(end.saturating_duration_since(Instant::now()))).await;
    }
    Ok(())
}

fn as_agent(mut config: Config, node: &str) -> Result<Client> {
    config.auth_info.impersonate =
        Some(format!("system:serviceaccount:{DEFAULT_NAMESPACE}:{AGENT}"));
    let extra = "impersonate-extra-authentication.kubernetes.io%2fnode-name";
    config.headers.push((extra.parse()?, node.parse()?));
    cluster::new_client(config)
}

pub(crate) async fn run(
    Options {
        agents,
        window,
        access,
    }: Options,
) -> Result<()> {
    let (config, admin) = (access.config().await?, access.connect().await?);
    let sizes = populate(&admin, agents).await?;
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, pod) in pods(&admin).await? {
        nodes.entry(node).or_default().push(Candidate {
            pod: Arc::new(pod),
            usage: plimsoll_core::decide::VictimUsage::Requests(Default::default()),
            grace: None,
        });
    }
    let limits = BudgetLimits {
        window,
        ..BudgetLimits::DEFAULT
    };
    let (before, start) = (requests(&admin).await?, Instant::now());
    for half in [1, 2] {
        let end = start + window * 5 * half / 2;
        let life = async |(node, pods): (&String, _)| {
            agent(&as_agent(config.clone(), node)?, node, limits, pods, end).await
        };
        try_join_all(nodes.iter_mut().map(life)).await?;
    }
    let rate = (requests(&admin).await? - before) / start.elapsed().as_secs_f64() / agents as f64;

    // No kubelet removes these pods, so each keeps the time at which its grace period began.
    let evicted = |(node, pod): (_, Pod)| {
        Some(Eviction {
            at: pod.termination_deadline?,
            node,
            workload: pod.workload,
        })
    };
    let mut evictions: Vec<_> = pods(&admin)
        .await?
        .into_iter()
        .filter_map(evicted)
        .collect();
    evictions.sort_by_key(|it| it.at);
    let most =
        overrun::check(&evictions, window, agents, &sizes).context("the budget is exceeded")?;
    let served = evictions
        .iter()
        .map(|it| &it.node)
        .collect::<std::collections::BTreeSet<_>>()
        .len();
    println!(
        "{agents} agents: {} evictions on {served} nodes in {:.0?}, on at most {most} nodes in any {window:?}; \
         {rate:.3} requests a second for each agent",
        evictions.len(),
        start.elapsed()
    );
    ensure!(
        served > agents / 10,
        "the budget's slots did not pass from node to node"
    );
    Ok(())
}
