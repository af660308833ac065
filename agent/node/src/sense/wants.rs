//! Takes the readings that the Governor wants.

use std::sync::Arc;

use super::{Sensor, host, load_average, node_busy_time, numa_nodes};
use crate::cgroup::Cgroup;
use plimsoll_core::{
    decide::{Input, NodeReading, NodeWant, PodList, PodUsage, Usage, Want},
    model::{Bytes, Pod, Qos},
};

impl Sensor {
    pub fn read(&mut self, want: Want) -> Option<Input> {
        Some(match want {
            Want::Cpu { tick: None } => Input::Cpu(self.news(), None),
            Want::Cpu { tick: Some(target) } => {
                self.crosscheck_runtime();
                let mut news = self.news();
                news.host = Some(host::read());
                self.refresh();
                Input::Cpu(news, self.online_delay(target))
            }
            Want::Memory => {
                let signal = self.memory_sample()?;
                let confinements = self.confinements(&signal.numa);
                Input::Memory(signal, confinements)
            }
            Want::Held => Input::Held(self.pods_memory()),
            Want::Cache => Input::Cache(self.cache()?),
            Want::Times(pods) => {
                let (mounts, traced) = (&self.tree.mounts, self.probes.is_some());
                let mut read = |pod: &Pod| self.pods.times(mounts, &pod.cgroup_uid, traced);
                Input::Times(
                    pods.into_iter()
                        .filter_map(|pod| read(&pod).map(|it| (pod, it)))
                        .collect(),
                )
            }
            Want::Node(want) => Input::Node(self.node(want)),
            Want::Pods { pods, by_numa } => Input::Pods(
                pods.into_iter()
                    .map(|pod| self.use_of(pod, by_numa))
                    .collect(),
            ),
        })
    }

    /// Those of the pods that have a best-effort cgroup by now.
    pub fn best_effort(&mut self, pods: &PodList) -> Vec<(Cgroup, Arc<Pod>)> {
        self.refresh();
        let unlisted = self
            .pods()
            .filter(|_| *pods == PodList::FromCgroups)
            .map(|it| &it.stand_in);
        let placed = pods.watched().iter().chain(unlisted).filter_map(|pod| {
            let place = &self.pod(&pod.cgroup_uid)?.place;
            (place.qos == Qos::BestEffort).then(|| (place.cgroup.clone(), pod.clone()))
        });
        placed.collect()
    }

    fn node(&mut self, want: NodeWant) -> NodeReading {
        want.ends_cycle.then(|| self.measure_pods());
        (want.pods == Some(true)).then(|| self.weigh_pods());
        let numa = if want.numa { numa_nodes() } else { Vec::new() };
        let (confinements, mounts) = (self.confinements(&numa), &self.tree.mounts);
        let is_pinned = |pod: &Pod| mounts.is_pinned(&self.pod(&pod.cgroup_uid)?.place.cgroup);
        let pinned = want
            .pinned
            .iter()
            .filter_map(|pod| Some((pod.clone(), is_pinned(pod)?)));
        let listed = self.pods().filter(|_| want.pods.is_some());
        let memory = want.ends_cycle.then(|| self.with_memory(Usage::default()));
        NodeReading {
            memory: memory.unwrap_or_default(),
            busy: want.cpu.then(node_busy_time).flatten(),
            load_average: want.cpu.then(load_average).flatten(),
            swapped: if want.swap {
                mounts.swapped(&self.tree.kubepods)
            } else {
                Bytes(0)
            },
            memory_is_protected: want.ends_cycle && mounts.protects_memory(&self.tree.kubepods),
            pinned: pinned.collect(),
            pods: listed.map(|it| it.stand_in.clone()).collect(),
            numa,
            confinements,
        }
    }

    fn use_of(&self, (pod, with_memory): (Arc<Pod>, bool), by_numa: bool) -> PodUsage {
        let Some(totals) = self.pod(&pod.cgroup_uid) else {
            return PodUsage::unread(pod);
        };
        let cgroup = &totals.place.cgroup;
        let memory = with_memory.then(|| self.working_set(cgroup)).flatten();
        let numa = by_numa
            .then(|| self.tree.mounts.memory_by_numa_node(cgroup).ok())
            .flatten();
        PodUsage {
            pod,
            cpu: totals.rate,
            memory,
            numa: numa.unwrap_or_default(),
            held: None,
        }
    }
}
