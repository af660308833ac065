//! The API server with its admission, and the scheduler and kubelet, which each see it a little late.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};

use super::{
    kernel::{Kernel, Process},
    plan::{LABELS, Plan},
    timeline::Timeline,
};
use plimsoll_core::{
    decide::{ClusterView, DesiredNode, PodList, ResolvedRules},
    model::{Amount, Bytes, Moment, Node, Resource, Resources, names},
    policy::{Kind, Source},
};
use plimsoll_policy::{Document, LAST_GOOD_ANNOTATION, PolicySet, Settings};

/// What the scheduler and kubelet go by.
#[derive(Clone, Copy, Default)]
struct Room {
    allocatable: Resources,
    batch: Resources,
    tainted: bool,
}

pub(crate) struct Cluster {
    pub node: Node,
    pub plan: Plan,
    pub broken: [bool; 4],
    /// With the last good versions that the controller has noted on them.
    objects: Vec<Document>,
    controller: PolicySet,
    /// Counts the changes of what an agent watches.
    pub version: u64,
    pub away_until: Moment,
    /// Writes are slow, fail, or go unanswered.
    pub flaky_until: Moment,
    /// The scheduler's binds that have not landed.
    binds: Vec<(Moment, Process)>,
    rooms: VecDeque<(Moment, Room)>,
}

impl Cluster {
    pub(crate) fn new(kernel: &Kernel, plan: Plan, now: Moment) -> Self {
        let (real, labels) = (
            kernel.hardware.size(),
            LABELS.map(|(key, value)| (key.into(), value.into())).into(),
        );
        let (broken, objects, version, away_until, flaky_until, binds, rooms) = Default::default();
        let node = Node {
            name: "node".into(),
            labels,
            real,
            status: real,
            ..Node::default()
        };
        let controller = PolicySet::new(Settings::default());
        let mut cluster = Self {
            node,
            plan,
            broken,
            objects,
            controller,
            version,
            away_until,
            flaky_until,
            binds,
            rooms,
        };
        cluster.apply_plan(now);
        cluster
    }

    pub(crate) fn apply_plan(&mut self, now: Moment) {
        let document = |value| Document {
            origin: "the cluster".into(),
            value,
        };
        self.objects = self
            .plan
            .objects(self.broken)
            .into_iter()
            .map(document)
            .collect();
        self.controller.load(&self.objects);
        for report in self.controller.reports() {
            let Source::Object { kind, .. } = report.source else {
                continue;
            };
            for object in self
                .objects
                .iter_mut()
                .filter(|it| Kind::of(&it.value) == Some(kind))
            {
                object.value["metadata"]["annotations"][LAST_GOOD_ANNOTATION] =
                    report.last_good.clone().into();
            }
        }
        self.mark(names::PAUSED, self.plan.paused.then_some("true"));
        self.mark(names::RELEASED, self.plan.released.then_some("true"));
        self.changed(now);
    }

    fn mark(&mut self, key: &str, value: Option<&str>) {
        self.node.annotations.remove(key);
        self.node
            .annotations
            .extend(value.map(|value| (key.into(), value.into())));
    }

    /// What an agent that starts now makes of the objects.
    pub(crate) fn rules(&self, time: &Timeline) -> ResolvedRules {
        let mut set = PolicySet::new(Settings::default());
        set.load(&self.objects);
        set.rules_for(&plimsoll_policy::Target::of(&self.node), time.clock().wall)
    }

    pub(crate) fn view(&self, kernel: &Kernel, rules: ResolvedRules) -> Arc<ClusterView> {
        let pods = PodList::Watched(kernel.processes.iter().map(|it| it.pod.clone()).collect());
        let huge_pages = Bytes::from_f64(kernel.hardware.huge_pages);

        Arc::new(ClusterView {
            node: Node {
                huge_pages,
                ..self.node.clone()
            },
            pods,
            rules,
            ..ClusterView::default()
        })
    }

    pub(crate) fn batch(&self) -> Resources {
        Resources::from_fn(|each| self.node.batch.and_then(|batch| batch[each]).unwrap_or(0) as f64)
    }

    /// Call it after any change of the Node.
    pub(crate) fn changed(&mut self, now: Moment) {
        let (allocatable, tainted) = (self.node.status.allocatable, !self.node.taints.is_empty());
        self.rooms.push_back((
            now,
            Room {
                allocatable,
                batch: self.batch(),
                tainted,
            },
        ));
        self.rooms.drain(..self.rooms.len().saturating_sub(16));
        self.version += 1;
    }

    /// All of an intent but its taints.
    pub(crate) fn write_status(&mut self, intent: &DesiredNode) {
        DesiredNode {
            taints: self.node.taints.clone(),
            ..intent.clone()
        }
        .apply_to(&mut self.node);
        self.mark(
            names::CPU_MANAGER,
            intent.static_cpu_manager.then_some("static"),
        );
    }

    /// As a watcher sees it that is behind by up to `lag` seconds.
    fn seen(&self, time: &mut Timeline, lag: f64) -> Room {
        let lag = time.within(0.0..=lag);
        let known = self
            .rooms
            .iter()
            .rev()
            .find(|(at, _)| time.seconds_since(*at) >= lag);
        known
            .or(self.rooms.front())
            .map(|room| room.1)
            .unwrap_or_default()
    }

    /// Whether the scheduler finds room for this much more.
    fn fits(&self, room: Room, kernel: &Kernel, requests: Resources, batch: Resources) -> bool {
        let assumed = || self.binds.iter().map(|(_, it)| it);
        (kernel.totals.requests + requests + assumed().map(|it| it.pod.requests).sum())
            .fits_within(room.allocatable)
            && (kernel.totals.batch + batch + assumed().map(Process::batch).sum())
                .fits_within(room.batch)
    }

    pub(crate) fn schedule(&mut self, time: &mut Timeline, kernel: &Kernel, process: Process) {
        let room = self.seen(time, 1.0);
        if !room.tainted && self.fits(room, kernel, process.pod.requests, process.batch()) {
            self.binds.push((time.later(0.05..=2.0), process));
        }
    }

    /// Kubelet defers a resize that does not fit.
    pub(crate) fn allows_resize(
        &self,
        time: &mut Timeline,
        kernel: &Kernel,
        more: Resources,
    ) -> bool {
        [0.0, 1.5]
            .into_iter()
            .all(|lag| self.fits(self.seen(time, lag), kernel, more, Resources::default()))
    }

    pub(crate) fn next_bind(&self) -> Option<Moment> {
        self.binds.iter().map(|bind| bind.0).min()
    }

    pub(crate) fn land_binds(&mut self, time: &mut Timeline, kernel: &mut Kernel) -> Result<()> {
        let now = time.now;
        for (_, mut process) in self
            .binds
            .extract_if(.., |bind| bind.0 <= now)
            .collect::<Vec<_>>()
        {
            let (room, totals) = (self.seen(time, 1.5), kernel.totals);
            let (name, requests) = (&process.pod.name, process.pod.requests);
            time.log(format!("{name} is bound, with {requests}"));
            ensure!(
                (totals.requests + requests).fits_within(room.allocatable)
                    && (totals.batch + process.batch()).fits_within(room.batch),
                "promise 1: kubelet fails {name}, for which it sees no room"
            );
            Arc::make_mut(&mut process.pod).started = Some(time.clock().wall);
            kernel.processes.push(process);
            kernel.recount();
            self.version += 1;
        }
        Ok(())
    }

    /// It may come back with another reservation, if the pods fit what is left.
    pub(crate) fn restart_kubelet(&mut self, time: &mut Timeline, kernel: &mut Kernel) {
        let mut hardware = kernel.hardware;
        hardware.reserved_cpu = f64::from(hardware.cpus) * time.one_of([0.0, 20.0, 100.0]);
        let room = Room {
            allocatable: hardware.size().allocatable,
            batch: self.batch(),
            tainted: false,
        };
        if self.binds.is_empty() && self.node.amplified.is_some()
            || self.fits(room, kernel, Resources::default(), Resources::default())
        {
            (kernel.hardware, self.node.real) = (hardware, hardware.size());
            self.node.status = self.node.amplified.unwrap_or(self.node.real);
            // It lists the Node afresh.
            self.rooms.clear();
            self.changed(time.now);
            kernel.recount();
        }
        time.log(format!(
            "kubelet restarts, with {}m allocatable",
            kernel.hardware.allocatable(Resource::Cpu)
        ));
    }
}
