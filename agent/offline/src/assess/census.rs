//! From a cluster's Nodes and pods, and the use of its past pods, to pools.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as api;
use kube::ResourceExt;

use super::pool::{Host, Needs, Pool, Replica};
use crate::{
    plan::{remarks::Remarks, size::RealNode},
    replay::{Sample, Track},
};
use plimsoll_core::{
    decide::Slot,
    model::{
        Node, Pod, Taint,
        names::{BATCH, OS, ZONE},
        other_requests,
    },
};
use plimsoll_scheduler::Constraints;

/// In a rollout, the readings of a pod and its successor overlap by up to this many steps.
const OVERLAP: usize = 2;
/// Kubernetes ends a name that it makes up with this many characters.
const RANDOM: usize = 5;
/// Past this share of all CPU use, pods that cannot be traced make the result doubtful.
const MOST_UNTRACED: f64 = 0.1;
/// Nodes that cannot be given more pods by an agent.
const LEFT_OUT: [(&str, &str); 3] = [
    (OS, "windows"),
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("type", "virtual-kubelet"),
];

/// A pod that the cluster still has, perhaps a finished one.
struct Known {
    name: String,
    /// Without its track.
    replica: Replica,
    /// Absent on a node that is not assessed.
    pool: Option<usize>,
    /// Absent once it has finished.
    since: Option<Timestamp>,
}

/// Each pod's readings, by its name.
pub type Tracks = HashMap<String, Track>;

#[derive(Default)]
pub struct Census {
    pools: Vec<Pool>,
    /// Each node's pool, and its place there.
    hosts: HashMap<String, (usize, usize)>,
    /// By namespace, and there by workload.
    known: BTreeMap<String, BTreeMap<String, Vec<Known>>>,
    /// The sum of all CPU readings, and of those whose workload is gone.
    read: (f64, f64),
    remarks: Remarks,
}

impl Census {
    /// With `only`, just the pools of those names.
    pub fn of(
        nodes: &[api::Node],
        label: Option<&str>,
        only: &[String],
        static_cpu_manager: bool,
    ) -> Self {
        let (mut it, mut pools) = (Self::default(), BTreeMap::<_, Pool>::new());
        for object in nodes {
            let (Some(node), real) = (Node::from_api(object), RealNode::of(object)) else {
                continue;
            };
            let (key, name) = node.pool_label(label).filter(|it| !it.1.is_empty()).unzip();
            let name = name.unwrap_or("default").to_owned();
            let mut taints = object
                .spec
                .as_ref()
                .and_then(|spec| spec.taints.clone())
                .unwrap_or_default();
            if LEFT_OUT
                .iter()
                .any(|(key, value)| node.labels.get(*key).is_some_and(|it| it == value))
                || taints
                    .iter()
                    .any(|taint| taint.key == "node-role.kubernetes.io/control-plane")
            {
                it.remarks.add(
                    &node.name,
                    "is left out, as a control plane, Windows or virtual node",
                );
                continue;
            } else if !only.is_empty() && !only.contains(&name) {
                continue;
            }
            // These pass.
            taints.retain(|taint| {
                !taint.key.starts_with("node.kubernetes.io/")
                    && Taint::from_key(&taint.key).is_none()
            });
            let pool = pools.entry(name.clone()).or_insert_with(|| Pool {
                name,
                label: key.map(Into::into),
                ..Pool::default()
            });
            pool.static_cpu_manager |= static_cpu_manager || node.has_static_cpu_manager();
            pool.is_autoscaled |= plimsoll_policy::Target::of(&node).is_autoscaled();
            let (max_pods, extended) = (node.max_pods.unwrap_or(u64::MAX), real.extended);
            pool.hosts.push(Host {
                name: node.name,
                labels: node.labels,
                taints,
                size: node.real,
                max_pods,
                extended,
            });
        }
        it.pools = pools.into_values().collect();
        for (index, pool) in it.pools.iter_mut().enumerate() {
            keep_the_mix(&mut pool.hosts);
            it.hosts.extend(
                pool.hosts
                    .iter()
                    .enumerate()
                    .map(|(place, host)| (host.name.clone(), (index, place))),
            );
        }
        it
    }

    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub fn add(&mut self, mut object: api::Pod) {
        let phase = object
            .status
            .as_mut()
            .and_then(|status| status.phase.take());
        let (Some(pod), Some(spec)) = (Pod::from_api(&object), &object.spec) else {
            return;
        };
        let (workload, is_finished) = (
            pod.workload.to_string(),
            matches!(phase.as_deref(), Some("Succeeded" | "Failed")),
        );
        let Some(node) = &spec.node_name else {
            return self.remarks.add(
                workload,
                "has pods that are on no node, which are not counted",
            );
        };
        let (place, constraints) = (self.hosts.get(node).copied(), Constraints::of(&object));
        let host = place
            .filter(|_| pod.mirror || pod.daemon_set.is_some())
            .map(|it| it.1);
        if let Some(pool) = place
            .filter(|_| host.is_none())
            .map(|it| &mut self.pools[it.0])
        {
            let has_claim = spec
                .volumes
                .iter()
                .flatten()
                .any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some());
            for what in constraints
                .unjudged
                .iter()
                .copied()
                .chain(has_claim.then_some("where its volumes can go"))
            {
                pool.remarks.add(
                    &workload,
                    format!("{what} is not judged, and may need more nodes"),
                );
            }
            if pod.wants_whole_cores && !pool.static_cpu_manager {
                pool.remarks.add(&workload, "counts as sharing its cores; if kubelet gives it its own, add --static-cpu-manager");
            }
        }
        let mut extended = other_requests(spec);
        extended.retain(|name, _| ![BATCH.cpu, BATCH.memory].contains(&name.as_str()));
        let since = (!is_finished).then(|| {
            pod.started
                .or(object.creation_timestamp().map(|it| it.0))
                .unwrap_or(Timestamp::MIN)
        });
        let all = self
            .known
            .entry(pod.namespace.clone())
            .or_default()
            .entry(workload)
            .or_default();
        let name = pod.name.clone();
        // A step is the mean of five minutes, by which time a pod is no longer young.
        let pod = Pod {
            started: Some(Timestamp::MIN),
            termination_deadline: None,
            labels: BTreeMap::new(),
            ..pod
        }
        .into();
        let replica = Replica {
            pod,
            needs: Arc::new(Needs {
                constraints,
                extended,
            }),
            track: Track::default(),
            host,
        };
        all.push(Known {
            name,
            replica,
            pool: place.map(|it| it.0),
            since,
        });
    }

    /// Those with a pod in a pool, each with how many pods it has in all.
    pub fn namespaces(&self) -> Vec<(String, usize)> {
        let assessed = self
            .known
            .iter()
            .filter(|it| it.1.values().flatten().any(|pod| pod.pool.is_some()));
        assessed
            .map(|(name, workloads)| (name.clone(), workloads.values().map(Vec::len).sum()))
            .collect()
    }

    pub fn pods(&self) -> usize {
        self.known
            .values()
            .flat_map(BTreeMap::values)
            .flatten()
            .filter(|pod| pod.pool.is_some())
            .count()
    }

    /// Takes a namespace's readings in these slots. A past pod counts with the requests that its workload has now.
    pub fn read(&mut self, namespace: &str, tracks: Tracks, slots: &std::ops::Range<Slot>) {
        let workloads = Vec::from_iter(
            self.known
                .remove(namespace)
                .unwrap_or_default()
                .into_values(),
        );
        let (owners, mut pasts) = (Owners::of(&workloads), vec![Vec::new(); workloads.len()]);
        let steps = (slots.end.0 - slots.start.0) as usize;
        for (name, track) in tracks {
            let (used, owner) = (
                f64::from(track.mean().cpu.max(0.0)) * track.steps().len() as f64,
                owners.find(&name),
            );
            self.read = (
                self.read.0 + used,
                self.read.1 + if owner.is_none() { used } else { 0.0 },
            );
            owner
                .into_iter()
                .for_each(|index| pasts[index].push((name.clone(), track.clone())));
        }
        for (known, past) in workloads.iter().zip(pasts) {
            let mut past = BTreeMap::from_iter(past);
            let mut lives: Vec<_> = known
                .iter()
                .map(|pod| (Some(pod), past.remove(&pod.name).unwrap_or_default()))
                .collect();
            lives.extend(past.into_values().map(|track| (None, track)));
            for (pod, track) in &mut lives {
                let since = pod
                    .and_then(|pod| pod.since)
                    .map(|since| (Slot::of(since).0 - slots.start.0).clamp(0, steps as i64 - 1));
                track.fill(
                    since.map_or(0..0, |since| since as usize..steps),
                    Sample::UNREAD,
                );
                track.bridge(usize::MAX);
            }
            for (index, (pod, mut track)) in successions(lives).into_iter().enumerate() {
                let Known {
                    replica,
                    pool: Some(pool),
                    ..
                } = pod.unwrap_or(&known[index % known.len()])
                else {
                    continue;
                };
                if replica.host.is_some() {
                    // Its node is there throughout, and the daemons of nodes that are gone are not.
                    let Some(_) = pod.and_then(|pod| pod.since) else {
                        continue;
                    };
                    track.fill(0..steps, track.mean());
                }
                track.requests = vec![(0, replica.pod.requests)];
                self.pools[*pool].replicas.push(Replica {
                    track,
                    ..replica.clone()
                });
            }
        }
    }

    /// The pools, and what is to be said of the whole cluster.
    pub fn finish(mut self, steps: usize) -> (Vec<Pool>, Vec<String>) {
        let untraced = self.read.1 / self.read.0.max(1.0);
        let warning = format!(
            "{:.0}% of past CPU use was by workloads that are gone, and is not counted",
            100.0 * untraced
        );
        for pool in &mut self.pools {
            pool.steps = steps;
            pool.doubts
                .extend((untraced > MOST_UNTRACED).then(|| warning.clone()));
        }
        let lesser = (0.01..=MOST_UNTRACED)
            .contains(&untraced)
            .then_some(warning);
        (self.pools, self.remarks.lines().chain(lesser).collect())
    }
}

/// Orders them so that the first few are of each zone and size as the whole is.
fn keep_the_mix(hosts: &mut [Host]) {
    let kind = |host: &Host| {
        (
            host.labels.get(ZONE).cloned(),
            host.size.capacity.cpu,
            host.size.capacity.memory.gib().round() as u64,
        )
    };
    let (mut all, mut seen) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
    hosts
        .iter()
        .for_each(|host| *all.entry(kind(host)).or_default() += 1);
    hosts.sort_by_cached_key(|host| {
        let place = seen
            .entry(kind(host))
            .and_modify(|count| *count += 1)
            .or_default();
        (
            (*place << 32) / all[&kind(host)],
            std::cmp::Reverse(host.size.capacity.cpu),
        )
    });
}

/// Finds a past pod's workload by the way that controllers name pods.
struct Owners<'a> {
    by_pod: HashMap<&'a str, usize>,
    /// By how many parts of a name are made up, and what comes before them.
    by_stem: HashMap<(usize, &'a str), usize>,
}

impl<'a> Owners<'a> {
    fn of(workloads: &'a [Vec<Known>]) -> Self {
        let mut it = Self {
            by_pod: HashMap::new(),
            by_stem: HashMap::new(),
        };
        for (index, Known { name, replica, .. }) in workloads
            .iter()
            .enumerate()
            .flat_map(|(index, all)| all.iter().map(move |it| (index, it)))
        {
            let workload = &replica.pod.workload;
            it.by_pod.insert(name, index);
            if !workload.is_bare_pod() {
                let parts = if ["Deployment", "CronJob"].contains(&workload.kind.as_str()) {
                    2
                } else {
                    1
                };
                it.by_stem.insert((parts, &workload.name), index);
                // A long name is cut short before its random end.
                it.by_stem.extend(
                    name.get(..name.len().saturating_sub(RANDOM))
                        .filter(|_| name.len() == 63)
                        .map(|stem| ((0, stem), index)),
                );
            }
        }
        it
    }

    fn find(&self, pod: &str) -> Option<usize> {
        let stem = |parts| match parts {
            0 => pod.get(..pod.len().saturating_sub(RANDOM)),
            _ => pod.rsplitn(parts + 1, '-').nth(parts),
        };
        self.by_pod
            .get(pod)
            .copied()
            .or_else(|| (0..=2).find_map(|parts| self.by_stem.get(&(parts, stem(parts)?)).copied()))
    }
}

type Life<'a> = (Option<&'a Known>, Track);

/// Joins pods that follow one another. Each succession has the last of its pods that is known.
fn successions(mut lives: Vec<Life>) -> Vec<Life> {
    lives.retain(|life| !life.1.steps().is_empty());
    lives.sort_by_key(|life| life.1.steps().start);
    let (mut joined, mut ended) = (
        Vec::<Life>::new(),
        std::collections::BTreeSet::<(usize, usize)>::new(),
    );
    for (pod, track) in lives {
        let steps = track.steps();
        let overlap = OVERLAP.min(steps.len() / 2);
        let index = match ended
            .range(..=(steps.start + overlap, usize::MAX))
            .next_back()
            .copied()
        {
            Some(before @ (_, index)) => {
                ended.remove(&before);
                steps.clone().for_each(|step| {
                    track
                        .at(step)
                        .into_iter()
                        .for_each(|sample| joined[index].1.add(step, sample))
                });
                joined[index].0 = pod.or(joined[index].0);
                index
            }
            None => {
                joined.push((pod, track));
                joined.len() - 1
            }
        };
        // Nothing follows a pod that still runs.
        ended.extend(
            pod.is_none_or(|pod| pod.since.is_none())
                .then_some((steps.end, index)),
        );
    }
    joined
}
