//! The fleet's pods, and models of the scheduler, of the controller's pass and of the budget's store.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rand::prelude::*;

use super::{LINE, node::Member};
use crate::overrun::{self, Eviction};
use plimsoll_core::{
    decide::{
        Clock, EvictionOrder, Grant, NodeLoads, Rebalancer,
        budget::{BudgetSlot, SlotPool, SlotRequest, slot_count, slots_open_to_moves},
    },
    model::{
        Amount, Millicores, Moment, MoveRequest, Pod, PodUid, Resources, Share, Taint, Workload,
        names,
    },
    policy::Balance,
};
use plimsoll_scheduler::Score;

const STEP: Duration = Duration::from_secs(20);
/// In steps: the controller's pass, and one row of the trace.
const PASS: u64 = 2;
const ROW: u64 = 15;
const ROWS_A_DAY: usize = 288;
const WINDOW: Duration = Duration::from_mins(5);
const REQUESTED: f64 = 0.9;
const MAX_PODS: usize = 110;

#[derive(Clone)]
pub(super) struct Demand {
    pub request: Millicores,
    /// Every five minutes. It repeats.
    pub used: Vec<Millicores>,
}

#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub nodes: usize,
    pub cores: u64,
    pub ratio: f64,
    pub life: Duration,
    pub seed: u64,
}

pub(super) struct Cluster<'a> {
    setup: Setup,
    demands: &'a [Demand],
    /// Each pod's workload, and the row of its demand at which it begins.
    replicas: Vec<(usize, usize)>,
    members: Vec<Member>,
    /// Roll-outs have their own, so that they are the same under every policy.
    rollouts: SmallRng,
    ties: SmallRng,
    clock: Clock,
    steps: u64,
    pods_made: u64,
    rebalancer: Rebalancer,
    slots: BTreeMap<(SlotPool, usize), BudgetSlot>,
    load_sum: f64,
    above: u64,
    pub moves: Vec<Eviction>,
}

impl<'a> Cluster<'a> {
    /// Takes the workloads in turn until the fleet is full. Each further replica is a day and an
    /// hour further into the trace.
    pub(super) fn new(
        setup: Setup,
        demands: &'a [Demand],
        balance: Option<Balance>,
    ) -> Result<Self> {
        let clock = Clock {
            now: Moment(Duration::from_hours(1)),
            wall: Timestamp::UNIX_EPOCH,
        };
        let member =
            |index| Member::new(format!("node-{index}"), setup.cores, clock, balance.clone());
        let (replicas, steps, pods_made, rebalancer, slots, load_sum, above, moves) =
            Default::default();
        let (members, [rollouts, ties]) = (
            (0..setup.nodes).map(member).collect(),
            [0, 1].map(|it| SmallRng::seed_from_u64(2 * setup.seed + it)),
        );
        let mut cluster = Self {
            setup,
            demands,
            replicas,
            members,
            rollouts,
            ties,
            clock,
            steps,
            pods_made,
            rebalancer,
            slots,
            load_sum,
            above,
            moves,
        };
        let mut room = cluster.allocatable().scale(REQUESTED * setup.nodes as f64);
        for (count, (index, demand)) in demands.iter().enumerate().cycle().enumerate() {
            if demand.request > room || count == MAX_PODS * setup.nodes {
                break;
            }
            room = room - demand.request;
            cluster
                .replicas
                .push((index, count / demands.len() * (ROWS_A_DAY + 12)));
        }
        // The largest go first, or they would find no node with room.
        cluster
            .replicas
            .sort_by_key(|(index, _)| Reverse(demands[*index].request));
        (0..cluster.replicas.len()).try_for_each(|replica| cluster.schedule(replica))?;
        Ok(cluster)
    }

    pub(super) fn pod_count(&self) -> usize {
        self.replicas.len()
    }

    pub(super) fn mean_load(&self) -> f64 {
        self.load_sum / (self.steps as f64 * self.setup.nodes as f64)
    }

    pub(super) fn share_above_the_line(&self) -> f64 {
        self.above as f64 / (self.steps as f64 * self.setup.nodes as f64)
    }

    fn allocatable(&self) -> Millicores {
        Millicores(1000 * self.setup.cores).scale(self.setup.ratio)
    }

    fn schedule(&mut self, replica: usize) -> Result<()> {
        let (index, most) = (self.replicas[replica].0, self.allocatable());
        let request = self.demands[index].request;
        let fits = |it: &&mut Member| it.requested() + request <= most && it.pods.len() < MAX_PODS;
        let best = self.members.iter_mut().filter(fits).min_by_key(|it| {
            let [requests, allocatable] = [it.requested() + request, most].map(|cpu| Resources {
                cpu,
                ..Resources::default()
            });
            (
                Score::of(&it.node.taints, requests, allocatable),
                self.ties.next_u32(),
            )
        });
        let best = best.context("a pod is left Pending")?;
        self.pods_made += 1;
        let (namespace, kind, name) = ("fleet".into(), "Deployment".into(), index.to_string());
        let pod = Pod {
            uid: PodUid(self.pods_made.to_string()),
            workload: Workload {
                namespace,
                kind,
                name,
            },
            requests: Resources {
                cpu: request,
                ..Resources::default()
            },
            started: Some(self.clock.wall),
            volcano_best_effort: true,
            ..Pod::default()
        };
        best.pods.push((replica, Arc::new(pod)));
        best.changed = true;
        Ok(())
    }

    fn replace(&mut self, replica: usize) -> Result<()> {
        for member in &mut self.members {
            member.changed |= member.pods.extract_if(.., |each| each.0 == replica).count() > 0;
        }
        self.schedule(replica)
    }

    /// Fails if a pod is left Pending, or a move breaks a promise.
    pub(super) fn run(&mut self, span: Duration) -> Result<()> {
        let mut sizes = BTreeMap::new();
        for (_, pod) in self.members.iter().flat_map(|member| &member.pods) {
            *sizes.entry(pod.workload.clone()).or_insert(0) += 1;
        }
        for _ in 0..span.as_secs() / STEP.as_secs() {
            self.step(&sizes)?;
        }
        overrun::check(&self.moves, WINDOW, self.setup.nodes, &sizes)?;
        for (index, one) in self.moves.iter().enumerate() {
            let mut later = self.moves[index + 1..]
                .iter()
                .take_while(|it| it.at < one.at + Duration::from_hours(1));
            ensure!(
                later.all(|it| it.workload != one.workload),
                "{} moves twice in an hour",
                one.workload
            );
        }
        Ok(())
    }

    fn step(&mut self, sizes: &BTreeMap<Workload, usize>) -> Result<()> {
        self.clock = Clock {
            now: self.clock.now + STEP,
            wall: self.clock.wall + STEP,
        };
        let row = (self.steps / ROW) as usize;
        self.steps += 1;
        let at_row = |(index, start): &(usize, usize)| {
            let used = &self.demands[*index].used;
            used[(start + row) % used.len()]
        };
        let used: Vec<_> = self.replicas.iter().map(at_row).collect();
        let rate = STEP.div_duration_f64(self.setup.life);
        let mut leaving: Vec<_> = (0..used.len())
            .filter(|_| self.rollouts.random_bool(rate.min(1.0)))
            .collect();

        let load = |member: &Member| member.load(&used).cores() / self.setup.cores as f64;
        let loads: Vec<_> = self.members.iter().map(load).collect();
        for (member, load) in self.members.iter_mut().zip(&loads) {
            self.load_sum += load;
            self.above += u64::from(*load > LINE.0);
            let reserve = |node: &str, order: &EvictionOrder| {
                let claim = SlotRequest {
                    node,
                    now: self.clock.wall,
                    window: WINDOW,
                };
                reserve(&mut self.slots, claim, order, (self.setup.nodes, sizes))
            };
            let Some(order) = member.turn((self.clock, STEP), &used, reserve) else {
                continue;
            };
            let (pod, node) = (&order.candidates[0].pod, member.node.name.clone());
            ensure!(
                *load > LINE.0,
                "a pod leaves {node}, which is under the line"
            );
            leaving.extend(
                member
                    .pods
                    .iter()
                    .find(|it| it.1.uid == pod.uid)
                    .map(|it| it.0),
            );
            self.moves.push(Eviction {
                at: self.clock.wall,
                node,
                workload: pod.workload.clone(),
            });
        }
        leaving
            .into_iter()
            .try_for_each(|replica| self.replace(replica))?;
        if self.steps.is_multiple_of(PASS) {
            self.pass()?;
        }
        Ok(())
    }

    fn pass(&mut self) -> Result<()> {
        let is_busy = |member: &Member| member.node.taints.contains(&Taint::Busy);
        if !self.members.iter().any(is_busy) {
            return Ok(());
        }
        let heat = |it: &Member| Some((it.node.name.clone(), it.governor.status().heat?));
        let heats: NodeLoads = self.members.iter().filter_map(heat).collect();
        let (Clock { now, wall }, most) = (self.clock, self.allocatable());
        let requested: BTreeMap<_, _> = self
            .members
            .iter()
            .map(|it| (it.node.name.clone(), it.requested()))
            .collect();
        let has_moved = |workload: &Workload| {
            self.slots
                .get(&(SlotPool::Moves(workload.clone()), 0))
                .is_some_and(|slot| slot.until > wall)
        };
        for member in &mut self.members {
            let Some(hot) = heats.get(&member.node.name).filter(|heat| heat.move_is_due) else {
                continue;
            };
            let choices = self
                .rebalancer
                .options(now, hot, &heats, has_moved)
                .unwrap_or_default();
            let admitted = choices.iter().find_map(|choice| {
                let pod = member
                    .pods
                    .iter()
                    .find(|each| each.1.uid == choice.pod.uid)?;
                let fits = |target: &&&String| requested[**target] + pod.1.requests.cpu <= most;
                Some((choice.pod, *choice.targets.iter().find(fits)?))
            });
            if let Some((pod, target)) = admitted {
                let room = self
                    .rebalancer
                    .record_move(now, pod, target, &heats[target]);
                let request =
                    serde_json::to_string(&MoveRequest::new(pod.uid.clone(), wall, room))?;
                member.node.annotations.insert(names::MOVE.into(), request);
                member.changed = true;
            }
        }
        Ok(())
    }
}

/// The default budget, for a move.
fn reserve(
    store: &mut BTreeMap<(SlotPool, usize), BudgetSlot>,
    claim: SlotRequest,
    order: &EvictionOrder,
    (nodes, sizes): (usize, &BTreeMap<Workload, usize>),
) -> Grant {
    let pod = &order.candidates[0].pod;
    let pools = [
        (
            SlotPool::Nodes,
            slots_open_to_moves(slot_count(Share(0.1), nodes)),
        ),
        (
            SlotPool::Pods(pod.workload.clone()),
            slot_count(Share(0.25), sizes[&pod.workload]),
        ),
        (SlotPool::Moves(pod.workload.clone()), 1),
    ];
    let find = |(pool, count): (SlotPool, usize)| {
        let mut keys = (0..count).map(|index| (pool.clone(), index));
        keys.find_map(|key| Some((key.clone(), claim.take(&pool, store.get(&key))?)))
    };
    let Some(offers) = pools.into_iter().map(find).collect::<Option<Vec<_>>>() else {
        return Grant::Nothing;
    };
    store.extend(offers);
    Grant::Go(pod.uid.clone())
}
