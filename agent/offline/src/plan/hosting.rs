//! Which pool each pod goes to, and how many nodes of one type that pool's pods need.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use super::{
    catalog::Labels,
    demand::{Amounts, Demand},
    packing::{self, Group},
    pools::{Known, Pool},
    remarks::Remarks,
};
use plimsoll_policy::Requirement;

/// A node that a pool could launch.
pub(super) struct Candidate<'a> {
    pub pool: usize,
    pub labels: &'a Labels,
    /// What it has of the resources that pods ask for, as it is and once amplified.
    pub sizes: [Amounts; 2],
}

pub(super) struct Hosts<'a> {
    demands: &'a [Demand],
    pools: &'a [Pool],
    known: &'a Known<'a>,
    wanted_keys: BTreeSet<&'a str>,
    /// The names of the resources that pods ask for, and each demand's size in their order.
    resources: Vec<&'a String>,
    sizes: Vec<Vec<u64>>,
    /// For each pool, the demands that go there, other than DaemonSets.
    assigned: Vec<Vec<usize>>,
    /// Many types are of one size.
    packed: RefCell<HashMap<(usize, Vec<u64>), u64>>,
}

impl<'a> Hosts<'a> {
    pub(super) fn resources(demands: &[Demand]) -> BTreeSet<&String> {
        demands
            .iter()
            .flat_map(|demand| demand.requests.keys())
            .collect()
    }

    /// A pod goes to the first pool that has a type for it, or else to the first that it selects.
    pub(super) fn new(
        (demands, pools, known): (&'a [Demand], &'a [Pool], &'a Known<'a>),
        candidates: &[Candidate],
        remarks: &mut Remarks,
    ) -> Self {
        let resources = Vec::from_iter(Self::resources(demands));
        let size = |it: &Demand| {
            resources
                .iter()
                .map(|name| it.requests.get(*name).copied().unwrap_or(0))
                .collect()
        };
        let workloads = demands.iter().filter(|it| it.replicas.is_some());
        let mut hosts = Self {
            wanted_keys: workloads
                .flat_map(|it| it.constraints.requirements())
                .map(Requirement::key)
                .collect(),
            sizes: demands.iter().map(size).collect(),
            assigned: vec![Vec::new(); pools.len()],
            packed: RefCell::default(),
            demands,
            pools,
            known,
            resources,
        };
        let rooms: Vec<_> = candidates.iter().map(|it| hosts.room(it, 0).ok()).collect();
        for (index, demand) in demands.iter().enumerate() {
            hosts.remark_on(demand, candidates.first(), remarks);
            let mut suited = candidates
                .iter()
                .zip(&rooms)
                .filter(|(it, _)| hosts.refusal(demand, it).is_none());
            let fits = |room: &Option<Vec<u64>>| {
                room.as_ref()
                    .is_some_and(|room| hosts.lack(index, room).is_none())
            };
            let found = suited
                .clone()
                .find(|(_, room)| fits(room))
                .or_else(|| suited.next());
            match (found, candidates.first()) {
                _ if demand.replicas.is_none() => {}
                (Some((it, _)), _) => hosts.assigned[it.pool].push(index),
                // With one pool, each type gives its reason.
                (None, Some(_)) if pools.len() == 1 => hosts.assigned[0].push(index),
                (None, Some(_)) => remarks.add(&demand.name, "no pool has a type that it selects and whose taints it tolerates, so it is not counted"),
                (None, None) => {}
            }
        }
        hosts
    }

    fn remark_on(&self, demand: &Demand, candidate: Option<&Candidate>, remarks: &mut Remarks) {
        let Some(it) = candidate else { return };
        for wanted in demand.constraints.requirements().filter(|wanted| {
            self.known
                .holds(wanted, &self.pools[it.pool], it.labels)
                .is_none()
        }) {
            let holds = Known::assume(wanted, demand.replicas.is_none(), &self.wanted_keys);
            let (key, nodes) = (wanted.key(), if holds { "every" } else { "no" });
            remarks.add(&demand.name, format!("selects by {key}, which cannot be judged, and is taken to match {nodes} type; give it with --label or a NodePool"));
        }
    }

    fn refusal(&self, demand: &Demand, it: &Candidate) -> Option<String> {
        let pool = &self.pools[it.pool];
        let holds = |wanted: &Requirement| {
            let assumed = || Known::assume(wanted, demand.replicas.is_none(), &self.wanted_keys);
            self.known
                .holds(wanted, pool, it.labels)
                .unwrap_or_else(assumed)
        };
        let missed = demand
            .constraints
            .misses(holds)
            .map(|_| format!("{} selects other nodes", demand.name));
        missed.or_else(|| {
            Some(format!(
                "{} does not tolerate the taint {}",
                demand.name,
                demand.constraints.repelled_by(&pool.taints)?.key
            ))
        })
    }

    fn daemons(&self, it: &Candidate) -> Vec<usize> {
        let runs =
            |demand: &Demand| demand.replicas.is_none() && self.refusal(demand, it).is_none();
        (0..self.demands.len())
            .filter(|index| runs(&self.demands[*index]))
            .collect()
    }

    fn lack(&self, demand: usize, room: &[u64]) -> Option<String> {
        let short = self.sizes[demand]
            .iter()
            .zip(room)
            .position(|(amount, left)| amount > left)?;
        Some(format!(
            "too little {} for {}",
            self.resources[short], self.demands[demand].name
        ))
    }

    /// What is left of one of its sizes beside one pod of each DaemonSet.
    fn room(&self, it: &Candidate, size: usize) -> Result<Vec<u64>, String> {
        let mut room: Vec<_> = self
            .resources
            .iter()
            .map(|name| it.sizes[size].get(*name).copied().unwrap_or(0))
            .collect();
        for daemon in self.daemons(it) {
            self.lack(daemon, &room).map_or(Ok(()), Err)?;
            room.iter_mut()
                .zip(&self.sizes[daemon])
                .for_each(|(left, amount)| *left -= amount);
        }
        Ok(room)
    }

    /// Each pod must fit the real node: amplification makes room for more pods, not for larger ones.
    pub(super) fn nodes(&self, it: &Candidate) -> Result<[u64; 2], String> {
        let pods = &self.assigned[it.pool];
        if pods.is_empty() && self.demands.iter().any(|demand| demand.replicas.is_some()) {
            return Err("no pod goes to this pool".into());
        }
        pods.iter()
            .find_map(|pod| self.refusal(&self.demands[*pod], it))
            .map_or(Ok(()), Err)?;
        let (rooms, daemons) = ([self.room(it, 0)?, self.room(it, 1)?], self.daemons(it));
        for (index, pod) in pods.iter().map(|index| (*index, &self.demands[*index])) {
            self.lack(index, &rooms[0]).map_or(Ok(()), Err)?;
            if let Some(daemon) = daemons.iter().find(|daemon| pod.clashes.contains(daemon)) {
                return Err(format!(
                    "{} cannot share a node with {}",
                    pod.name, self.demands[*daemon].name
                ));
            }
        }
        let group = |&id: &usize| {
            let Demand {
                replicas, clashes, ..
            } = &self.demands[id];
            Group {
                id,
                clashes,
                size: &self.sizes[id],
                count: replicas.unwrap_or(0),
            }
        };
        let [real, amplified] = rooms.map(|room| {
            let mut packed = self.packed.borrow_mut();
            *packed
                .entry((it.pool, room))
                .or_insert_with_key(|(_, room)| {
                    packing::nodes_for(pods.iter().map(group).collect(), room)
                })
        });
        Ok([real, amplified.min(real)])
    }
}
