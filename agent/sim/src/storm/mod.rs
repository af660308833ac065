//! A *storm*: many agents ask a real API server's eviction budget at once.
//!
//! They use the agent's own code and rights, but their nodes and their pressure are made up.
//! `cargo xtask lab scale storm` prepares the lab for it.

mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::{Client, Config};
use plimsoll_cluster as cluster;
use plimsoll_cluster::{
    Access, DEFAULT_NAMESPACE,
    write::{Evictor, budget::EvictionBudget},
};
use plimsoll_core::{
    decide::{
        CYCLE, Candidate, EvictionCause, EvictionOrder, EvictionReason, Grant, MoveLimit,
        VictimUsage, budget::BudgetLimits,
    },
    model::names::objects::AGENT,
    policy::Source,
};
use tokio::time::sleep;

use crate::overrun::{self, Eviction};

/// How many of the budget's windows the storm lasts.
const WINDOWS: u32 = 5;
/// How many times each agent starts.
const LIVES: u32 = 2;
/// How long an agent waits after an eviction.
const COOLDOWN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct StormOptions {
    #[arg(long, default_value_t = 1000)]
    agents: usize,
    /// The budget's window. The storm lasts five, and every agent restarts in the middle
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = plimsoll_core::text::parse_duration)]
    window: Duration,
    #[command(flatten)]
    access: Access,
}

/// A made-up node that is always under pressure.
struct StormNode {
    name: String,
    /// The pods that have not been evicted yet.
    candidates: Vec<Candidate>,
}

/// Runs a storm, and checks that the budget was kept and was shared among the nodes.
pub(crate) async fn run(options: StormOptions) -> Result<()> {
    let StormOptions {
        agents,
        window,
        access,
    } = options;
    let config = access.config().await?;
    let admin = access.connect().await?;
    let replicas = workloads::create(&admin, agents).await?;
    let mut nodes = list_nodes(&admin).await?;
    let limits = BudgetLimits {
        window,
        ..BudgetLimits::DEFAULT
    };

    let requests_before = count_requests(&admin).await?;
    let start = Instant::now();
    for life in 1..=LIVES {
        let end = start + window * WINDOWS * life / LIVES;
        try_join_all(
            nodes
                .iter_mut()
                .map(|node| node.run_agent(&config, limits, end)),
        )
        .await?;
    }
    let requests = count_requests(&admin).await? - requests_before;
    let rate = requests / start.elapsed().as_secs_f64() / agents as f64;

    let evictions = list_evictions(&admin).await?;
    let most =
        overrun::check(&evictions, window, agents, &replicas).context("the budget is exceeded")?;
    let served_nodes: BTreeSet<_> = evictions.iter().map(|eviction| &eviction.node).collect();
    let served = served_nodes.len();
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

impl StormNode {
    /// Evicts whenever the budget allows it, until `end` or until no pod is left.
    async fn run_agent(
        &mut self,
        config: &Config,
        limits: BudgetLimits,
        end: Instant,
    ) -> Result<()> {
        let client = self.agent_client(config.clone())?;
        let budget = EvictionBudget::new(&client, DEFAULT_NAMESPACE, &self.name, limits);
        let evictor = Evictor::new(&client)?;

        while Instant::now() < end && !self.candidates.is_empty() {
            let mut order = EvictionOrder {
                cause: EvictionCause::CpuPressure,
                source: Source::Flag("storm".into()),
                reason: EvictionReason::Drain {
                    node: String::new(),
                },
                candidates: self.candidates.clone(),
            };
            let pause = match budget.reserve(&order, &evictor, |_, _| ()).await {
                Grant::Go(uid) => {
                    // A real agent evicts only when its next review orders the eviction again.
                    sleep(CYCLE).await;
                    let granted = self
                        .candidates
                        .extract_if(.., |candidate| candidate.pod.uid == uid);
                    order.candidates = granted.collect();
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

    /// Makes a client that impersonates this node's agent.
    fn agent_client(&self, mut config: Config) -> Result<Client> {
        let node_header = "impersonate-extra-authentication.kubernetes.io%2fnode-name";
        config.auth_info.impersonate =
            Some(format!("system:serviceaccount:{DEFAULT_NAMESPACE}:{AGENT}"));
        config
            .headers
            .push((node_header.parse()?, self.name.parse()?));
        cluster::new_client(config)
    }
}

async fn list_nodes(admin: &Client) -> Result<Vec<StormNode>> {
    let mut candidates_by_node = BTreeMap::<String, Vec<Candidate>>::new();
    for bound in workloads::list_pods(admin).await? {
        let candidate = Candidate {
            pod: Arc::new(bound.pod),
            usage: VictimUsage::Requests(Default::default()),
            grace: None,
            needs_ready_replica: false,
            move_limit: MoveLimit::Exempt,
        };
        candidates_by_node
            .entry(bound.node)
            .or_default()
            .push(candidate);
    }

    let nodes = candidates_by_node.into_iter();
    Ok(nodes
        .map(|(name, candidates)| StormNode { name, candidates })
        .collect())
}

/// Lists the evictions, oldest first. No kubelet removes the evicted pods, so each still shows when
/// its grace period began.
async fn list_evictions(admin: &Client) -> Result<Vec<Eviction>> {
    let mut evictions = Vec::new();
    for bound in workloads::list_pods(admin).await? {
        if let Some(at) = bound.pod.termination_deadline {
            evictions.push(Eviction {
                at,
                node: bound.node,
                workload: bound.pod.workload,
            });
        }
    }
    evictions.sort_by_key(|eviction| eviction.at);
    Ok(evictions)
}

/// The number of requests that the API server has served, by its own metrics.
async fn count_requests(admin: &Client) -> Result<f64> {
    let request = hyper::Request::get("/metrics").body(Vec::new())?;
    let page = admin.request_text(request).await?;

    let series = page
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total{"));
    let counts = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    Ok(counts.sum())
}
