//! Takes slots of the cluster's eviction budget. No controller has a part in it.

mod census;
mod leases;
#[cfg(test)]
mod tests;

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use jiff::SignedDuration;
use kube::Client;
pub use leases::{Held, Leases};

use self::leases::Found;
use super::evict::{Evictor, Outcome};
use crate as cluster;
use crate::with_timeout;
use plimsoll_core::{
    decide::{
        Event, EvictionOrder, Grant,
        slots::{self, Claim, Pool, Slot},
    },
    model::{Pod, Share},
    text,
};
use plimsoll_policy as policy;

/// How many slots of a pool are looked at, so that asking costs the same in a cluster of any size.
const PROBES: usize = 4;
/// A node that must wait asks again after this time, and up to as much again.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, clap::Args)]
#[group(id = "budget")]
pub struct Limits {
    /// The time over which the eviction budget counts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = window)]
    pub budget_window: Duration,
    /// The share of the nodes that may evict in that time; at least one may
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0, value_parser = policy::percent)]
    pub budget_nodes: f64,
    /// The share of one workload's pods that may be evicted in that time; at least one may
    #[arg(long, value_name = "PERCENT", default_value_t = 25.0, value_parser = policy::percent)]
    pub budget_workload: f64,
}

fn window(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(24);
    Some(text::parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("write from 10s to 24h")
}

fn random(below: usize) -> usize {
    RandomState::new().hash_one(()) as usize % below.max(1)
}

/// A slot that is to be had, and what to write there.
type Offer = (Found, Slot);

pub struct Budget {
    client: Client,
    leases: Leases,
    namespace: String,
    node: String,
    limits: Limits,
    /// The slot that this node last held, or waits for.
    own: AtomicUsize,
}

impl Budget {
    pub fn new(client: &Client, namespace: &str, node: &str, limits: Limits) -> Self {
        let (leases, own) = (Leases::new(client, namespace), usize::MAX.into());
        let (client, namespace, node) = (client.clone(), namespace.into(), node.into());
        Self {
            client,
            leases,
            namespace,
            node,
            limits,
            own,
        }
    }

    /// Takes the slots for the first candidate that may go. `tell` hears of those that may not.
    pub async fn reserve(
        &self,
        order: &EvictionOrder,
        evictor: &Evictor,
        tell: impl FnMut(Event, &Arc<Pod>),
    ) -> Grant {
        let grant = with_timeout(self.try_reserve(order, evictor, tell)).await;
        grant.unwrap_or_else(|error| {
            wait(format!("it cannot be used: {}", cluster::describe(&error)))
        })
    }

    async fn try_reserve(
        &self,
        order: &EvictionOrder,
        evictor: &Evictor,
        mut tell: impl FnMut(Event, &Arc<Pod>),
    ) -> Result<Grant> {
        let ((claim, nodes), is_move) = (self.claim().await?, order.cause.is_move());
        let window = SignedDuration::try_from(self.limits.budget_window)?;
        let mut for_node = None;
        if let Some(count) = nodes {
            let open = if is_move {
                slots::open_to_moves(count)
            } else {
                count
            };
            match self.find_for_node(claim, open).await? {
                Ok(offer) => for_node = Some(offer),
                Err(held) => {
                    if !is_move {
                        self.queue(claim, held).await?;
                    }
                    let nodes = text::pluralize(count, "node");
                    return Ok(wait(format!("only {nodes} may evict in {window:#}")));
                }
            }
        }

        let mut blocked = None::<(&Pod, String)>;
        let mut moved_recently = None;
        for candidate in &order.candidates {
            let pod = &*candidate.pod;
            // A pod that waits its turn does not hand it to one that matters more.
            if blocked
                .as_ref()
                .is_some_and(|(it, _)| pod.qos > it.qos || pod.priority > it.priority)
            {
                continue;
            }
            let (workload, mut offers) = (&pod.workload, Vec::from_iter(for_node.clone()));
            if is_move {
                let Ok(offer) = self
                    .find(claim, &Pool::Moves(workload.clone()), [0])
                    .await?
                else {
                    moved_recently.get_or_insert(format!("{workload} has moved in the last hour"));
                    continue;
                };
                offers.push(offer);
            }
            match self.find_for_pod(claim, pod).await?.transpose() {
                Ok(offer) => offers.extend(offer),
                Err(_) => {
                    let why = format!("{workload} has lost its share of pods in {window:#}");
                    blocked.get_or_insert((pod, why));
                    continue;
                }
            }
            // A slot cannot be given back, so none is spent on a pod that cannot be evicted.
            match evictor.attempt(order, candidate, true, &mut tell).await {
                Outcome::Evicted => {}
                Outcome::Protected | Outcome::Refused => continue,
                Outcome::Gone | Outcome::Unknown => return Ok(Grant::Nothing),
            }
            for (found, slot) in offers {
                if !self.leases.write(&found, slot).await? {
                    return Ok(Grant::Nothing);
                }
            }
            return Ok(Grant::Go(pod.uid.clone()));
        }
        let why = blocked.map(|(_, why)| why).or(moved_recently);
        Ok(why.map_or(Grant::Nothing, wait))
    }

    /// Counts an eviction that did not wait. Where no slot is free, it prolongs one.
    pub async fn count(&self, pod: &Pod) -> Result<()> {
        let (claim, nodes) = self.claim().await?;
        for pool in [Pool::Nodes, Pool::Pods(pod.workload.clone())] {
            for _ in 0..PROBES {
                let looked = match (&pool, nodes) {
                    (Pool::Nodes, Some(count)) => Some(self.find_for_node(claim, count).await?),
                    (Pool::Nodes, None) => None,
                    _ => self.find_for_pod(claim, pod).await?,
                };
                let prolong = |held: Vec<Found>| {
                    let found = held.into_iter().next()?;
                    found
                        .slot
                        .as_ref()
                        .map(|slot| (found.clone(), claim.prolong(&pool, slot)))
                };
                let Some((found, slot)) = looked.and_then(|it| it.map_or_else(prolong, Some))
                else {
                    break;
                };
                if self.leases.write(&found, slot).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// With the number of the nodes' slots, unless there is one for every node.
    async fn claim(&self) -> Result<(Claim<'_>, Option<usize>)> {
        let (now, nodes) = census::nodes(&self.client, &self.namespace).await?;
        let count = slots::count(Share::from_percent(self.limits.budget_nodes), nodes);
        let claim = Claim {
            node: &self.node,
            now,
            window: self.limits.budget_window,
        };
        Ok((claim, (count < nodes).then_some(count)))
    }

    /// The first of these slots that is to be had, or else all of them.
    async fn find(
        &self,
        claim: Claim<'_>,
        pool: &Pool,
        indices: impl IntoIterator<Item = usize>,
    ) -> Result<Result<Offer, Vec<Found>>> {
        let mut held = Vec::new();
        for index in indices {
            let found = self.leases.read(pool, index).await?;
            match claim.take(pool, found.slot.as_ref()) {
                Some(slot) => return Ok(Ok((found, slot))),
                None => held.push(found),
            }
        }
        Ok(Err(held))
    }

    async fn find_for_node(
        &self,
        claim: Claim<'_>,
        count: usize,
    ) -> Result<Result<Offer, Vec<Found>>> {
        let own = Some(self.own.load(Relaxed)).filter(|own| *own < count);
        let looked = self
            .find(
                claim,
                &Pool::Nodes,
                probes(own.unwrap_or(random(count)), count),
            )
            .await?;
        looked
            .iter()
            .for_each(|(found, _)| self.own.store(found.index, Relaxed));
        Ok(looked)
    }

    /// Absent where the workload has no limit.
    async fn find_for_pod(
        &self,
        claim: Claim<'_>,
        pod: &Pod,
    ) -> Result<Option<Result<Offer, Vec<Found>>>> {
        let (pool, share) = (
            Pool::Pods(pod.workload.clone()),
            self.limits.budget_workload,
        );
        if pod.workload.is_bare_pod() || share >= 100.0 {
            return Ok(None);
        }
        // Every workload has the first slot, so most need not be counted.
        let first = self.find(claim, &pool, [0]).await?;
        if first.is_ok() {
            return Ok(Some(first));
        }
        let replicas = census::replicas(&self.client, pod).await?;
        let others = probes(0, slots::count(Share::from_percent(share), replicas)).split_off(1);
        Ok(Some(self.find(claim, &pool, others).await?.or(first)))
    }

    /// Becomes next in turn for one slot, so that its holder cannot keep it for good.
    async fn queue(&self, claim: Claim<'_>, held: Vec<Found>) -> Result<()> {
        let mut slots = held
            .iter()
            .filter_map(|found| Some((found, found.slot.as_ref()?)));
        if !slots
            .clone()
            .any(|(_, slot)| slot.next.as_ref() == Some(&self.node))
            && let Some((found, slot)) = slots.find_map(|it| Some((it.0, claim.queue(it.1)?)))
            && self.leases.write(found, slot).await?
        {
            self.own.store(found.index, Relaxed);
        }
        Ok(())
    }
}

/// The slot `first`, and then a few others from a random start.
fn probes(first: usize, count: usize) -> Vec<usize> {
    let start = random(count);
    let others = (0..count)
        .map(|step| (start + step) % count)
        .filter(|index| *index != first);
    [first].into_iter().chain(others).take(PROBES).collect()
}

fn wait(why: String) -> Grant {
    Grant::Wait {
        why,
        retry: RETRY + RETRY.mul_f64(random(1000) as f64 / 1000.0),
    }
}
