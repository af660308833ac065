//! The cluster's eviction budget, for which the simulated node competes with others.
//!
//! The budget is the real one, over a store in memory. The other nodes are only names that now and
//! then take its slots.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use jiff::Timestamp;
use plimsoll_core::{
    decide::{
        Candidate, EvictionCause, EvictionOrder, EvictionReason, Grant, MoveLimit, VictimUsage,
        budget::{BudgetLimits, DryRunResult, InMemoryBudget, ModelledCluster},
    },
    model::{Pod, Workload},
    policy::Source,
};

use crate::{
    cluster::NODE_NAME,
    overrun::{self, Eviction},
    tenants::{TEAMS, team_workload},
    timeline::Timeline,
};

/// The eviction budget of one world.
pub(crate) struct SimBudget {
    budget: InMemoryBudget,
    nodes: usize,
    /// The number of pods in each workload.
    replicas: usize,
    /// The chance in each busy second that another node asks to evict.
    competition_chance: f64,
    /// Every eviction in the cluster that needed the budget's permission, oldest first.
    evictions: Vec<Eviction>,
}

impl SimBudget {
    pub(crate) fn random(seed: u64, time: &mut Timeline) -> Self {
        Self {
            budget: InMemoryBudget::new(BudgetLimits::DEFAULT, seed),
            nodes: time.one_of([3, 20, 100]),
            replicas: time.one_of([2, 8, 40]),
            competition_chance: time.one_of([0.0, 0.002, 0.02]),
            evictions: Vec::new(),
        }
    }

    /// Asks for the slots of one eviction on a node.
    pub(crate) fn reserve(
        &mut self,
        node: &str,
        order: &EvictionOrder,
        now: Timestamp,
        dry_run: impl FnMut(&Pod) -> DryRunResult,
    ) -> Grant {
        let cluster = ModelledCluster {
            now,
            nodes: self.nodes,
            replicas: &|_| self.replicas,
        };
        self.budget.reserve(node, order, cluster, dry_run)
    }

    /// The answer for a request that has failed.
    pub(crate) fn unavailable(&mut self) -> Grant {
        self.budget.unavailable("the API server does not answer")
    }

    /// Records an eviction from the simulated node. An emergency did not ask, so it takes its slots
    /// afterwards.
    pub(crate) fn on_pod_evicted(&mut self, pod: &Pod, cause: EvictionCause, time: &Timeline) {
        let now = time.true_wall_time();
        if cause.is_emergency() {
            let cluster = ModelledCluster {
                now,
                nodes: self.nodes,
                replicas: &|_| self.replicas,
            };
            self.budget.count_eviction(NODE_NAME, pod, cluster);
        } else {
            self.evictions.push(Eviction {
                at: now,
                node: NODE_NAME.into(),
                workload: pod.workload.clone(),
            });
        }
    }

    /// Gives the other nodes their chance, in this second, to evict one of the tenants' pods.
    pub(crate) fn let_others_compete(&mut self, time: &mut Timeline) {
        if !time.chance(self.competition_chance) {
            return;
        }
        let node = format!("other-{}", time.random_index(self.nodes - 1));
        let workload = team_workload(time.random_index(TEAMS));
        let now = time.true_wall_time();

        let order = order_for_pod_of(workload.clone());
        let grant = self.reserve(&node, &order, now, |_| DryRunResult::Allowed);
        if matches!(grant, Grant::Go(_)) {
            time.log(format!("{node} evicts a pod of {workload}"));
            self.evictions.push(Eviction {
                at: now,
                node,
                workload,
            });
        }
    }

    /// Checks that, emergencies apart, the cluster has stayed within the budget.
    pub(crate) fn check_was_kept(&self) -> Result<()> {
        let workloads = (0..TEAMS).map(team_workload);
        let replicas: BTreeMap<_, _> = workloads
            .map(|workload| (workload, self.replicas))
            .collect();
        let window = BudgetLimits::DEFAULT.window;

        overrun::check(&self.evictions, window, self.nodes, &replicas)
            .context("promise 3: the budget is exceeded")?;
        Ok(())
    }
}

/// Another node's order. The budget reads only its cause and its candidate's pod.
fn order_for_pod_of(workload: Workload) -> EvictionOrder {
    let candidate = Candidate {
        pod: Arc::new(Pod {
            workload,
            ..Pod::default()
        }),
        usage: VictimUsage::Requests(Default::default()),
        grace: None,
        needs_ready_replica: false,
        move_limit: MoveLimit::Exempt,
    };
    EvictionOrder {
        cause: EvictionCause::CpuPressure,
        source: Source::Flag("simulator".into()),
        reason: EvictionReason::Drain {
            node: String::new(),
        },
        candidates: vec![candidate],
    }
}
