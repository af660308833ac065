//! The agent's process around the real Governor, and the controller's when that is dead.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{
    checks::{Checks, Scene},
    cluster::Cluster,
    kernel::Kernel,
    plan::Plan,
    protection::Pods,
    timeline::Timeline,
    writer::{Writer, arrival},
};
use plimsoll_core::{
    decide::{
        EventReason, EventSubject, EvictionCause, Governor, History, Input, Mode, Output, Quota,
        Rules, State, View, Want,
    },
    model::Moment,
};

/// The state folder, which is all that a crash leaves.
#[derive(Default)]
pub(crate) struct Disk {
    /// With the plan that it was saved under.
    pub state: Option<(State, Plan)>,
    pub history: History,
    frozen: bool,
}

/// Until when each thing is wrong on the node.
#[derive(Default)]
pub(crate) struct Faults {
    pub blind: Moment,
    /// The pods' own records are lost.
    pub stale: Moment,
    pub cgroups_gone: Moment,
    /// The agent may die at any step.
    pub crashing: Moment,
}

/// All but the agent.
pub(crate) struct Surroundings {
    pub time: Timeline,
    pub kernel: Kernel,
    pub pods: Pods,
    pub cluster: Cluster,
    pub disk: Disk,
    pub faults: Faults,
    pub checks: Checks,
}

impl Surroundings {
    pub(crate) fn check<T>(&mut self, check: impl FnOnce(&mut Checks, Scene) -> T) -> T {
        let Self {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = self;
        check(
            checks,
            Scene {
                time,
                kernel,
                cluster,
            },
        )
    }
}

pub(crate) struct Agent {
    governor: Governor,
    pub mode: Mode,
    pub writer: Writer,
    /// The cluster's version as last watched, and the view on its way.
    watched: u64,
    coming: Option<(Moment, Arc<View>, Plan)>,
    rules: Option<((Plan, [bool; 4]), Rules)>,
    /// The plan in the view that it has.
    plan: Plan,
    opened: bool,
    pub crashed: bool,
}

impl Agent {
    pub(crate) fn start(mode: Mode, world: &mut Surroundings) -> Self {
        let (clock, is_agent) = (world.time.clock(), mode != Mode::Agentless);
        let (state, plan) = world
            .disk
            .state
            .clone()
            .filter(|_| is_agent)
            .unwrap_or_default();
        let view = state.view("node");
        let mut governor = Governor::new(mode, clock, state, world.disk.history.clone());
        view.into_iter()
            .for_each(|view| governor.handle(clock, Input::View(view.into())));
        world.disk.frozen = false;
        (world.checks.plan, world.checks.last.replanned) = (plan, clock.now);
        let (writer, watched, coming, rules, opened, crashed) = Default::default();
        Self {
            governor,
            mode,
            writer,
            watched,
            coming,
            rules,
            plan,
            opened,
            crashed,
        }
    }

    /// Whether the ratio rests on a day of history or more.
    pub(crate) fn predicts(&self) -> bool {
        let predicted = self
            .governor
            .status()
            .amplification
            .and_then(|it| it.predicted.cpu);
        predicted.is_some_and(|prediction| prediction.is_from_history())
    }

    pub(crate) fn next_step(&self) -> Moment {
        let coming = self.coming.as_ref().map(|it| it.0);
        coming
            .into_iter()
            .chain(self.writer.next_arrival())
            .fold(self.governor.next_wake(), Moment::min)
    }

    pub(crate) fn step(&mut self, world: &mut Surroundings) -> Result<()> {
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = world;
        while let Some(eviction) = self.writer.evict(time, cluster, kernel) {
            checks.evicted(time, &eviction);
            self.governor.handle(
                time.clock(),
                Input::Evicted(eviction.cause, eviction.outcome),
            );
        }
        if self
            .governor
            .view()
            .is_none_or(|it| it.node.real != cluster.node.real)
        {
            checks.last.replanned = time.now;
        }
        let arrived = self.coming.take_if(|it| it.0 <= time.now);
        let woken =
            arrived.is_some() || kernel.crossing.is_some() || self.governor.next_wake() <= time.now;
        if let Some((_, view, plan)) = arrived {
            if plan != checks.plan {
                checks.last.replanned = time.now;
            }
            (self.plan, checks.plan) = (plan, plan);
            self.governor.handle(time.clock(), Input::View(view));
        }
        if woken {
            self.turn(Input::Wake, world)?;
        }
        let Surroundings {
            time,
            kernel,
            cluster,
            checks,
            ..
        } = world;
        if self.writer.write(time, cluster, kernel) {
            checks.activity(time, "the Node is written")?;
        }
        if self.coming.is_none()
            && self.watched != cluster.version
            && time.now >= cluster.away_until
        {
            self.watch(time, kernel, cluster);
        }
        Ok(())
    }

    fn watch(&mut self, time: &mut Timeline, kernel: &Kernel, cluster: &Cluster) {
        let objects = (cluster.plan, cluster.broken);
        self.rules.take_if(|(known, _)| *known != objects);
        let (rules, plan) = match self.mode {
            Mode::Agentless => (
                Rules::default(),
                Plan {
                    amplify: None,
                    stop_line: None,
                    colocate: None,
                    evict: None,
                    ..cluster.plan
                },
            ),
            _ => (
                self.rules
                    .get_or_insert_with(|| (objects, cluster.rules(time)))
                    .1
                    .clone(),
                cluster.plan,
            ),
        };
        self.coming = Some((time.later(0.01..=0.8), cluster.view(kernel, rules), plan));
        self.watched = cluster.version;
    }

    pub(crate) fn stop(&mut self, world: &mut Surroundings) -> Result<()> {
        self.turn(Input::Stop, world)?;
        let lifted = (world.kernel.quota, world.kernel.idle) == (None, false)
            && world.pods.bursts.is_empty();
        ensure!(
            lifted || self.crashed || !self.opened,
            "promise 7: the quota, the idle class or a burst outlasts SIGTERM"
        );
        Ok(())
    }

    fn turn(&mut self, cause: Input, world: &mut Surroundings) -> Result<()> {
        let clock = world.time.clock();
        self.governor.handle(clock, cause);
        while let Some(output) = self.governor.poll() {
            if clock.now < world.faults.crashing && world.time.chance(0.01) {
                self.crashed = true;
                break;
            }
            let on_node = self.mode != Mode::Agentless;
            if on_node || matches!(output, Output::Update(_) | Output::Event(..)) {
                let answer = self.carry_out(output, world)?;
                let in_force = world.kernel.quota.is_some() || world.kernel.idle;
                answer
                    .into_iter()
                    .chain([Input::Enforced(in_force, None)])
                    .for_each(|it| self.governor.handle(clock, it));
            }
        }
        world.kernel.crossing = None;
        Ok(())
    }

    fn carry_out(&mut self, output: Output, world: &mut Surroundings) -> Result<Option<Input>> {
        let Surroundings {
            time,
            kernel,
            pods,
            cluster,
            disk,
            faults,
            checks,
        } = world;
        let gone = time.now < faults.cgroups_gone;
        match output {
            Output::Read(Want::Cpu { .. }) if gone => return Ok(Some(kernel.frozen())),
            Output::Read(_) if gone || time.now < faults.blind => {}
            Output::Read(Want::Cache) => return Ok(Some(Input::Cache(pods.cache(kernel)))),
            Output::Read(Want::Times(all)) => {
                return Ok(Some(Input::Times(pods.times(all, kernel.hardware.ebpf))));
            }
            Output::Read(want) => return Ok(kernel.read(want, time.now < faults.stale)),
            Output::Burst(all) => {
                return Ok(Some(Input::Burst(pods.set_bursts(
                    all,
                    (time, kernel),
                    checks.plan,
                )?)));
            }
            Output::Reclaim(amount) => pods.reclaim(amount, kernel, checks.plan)?,
            Output::Claim(_) if gone => {
                self.opened = false;
                return Ok(Some(Input::Lost("kubelet removed them".into())));
            }
            Output::Claim(_) if !self.opened => {
                self.opened = true;
                return Ok(Some(Input::Opened(kernel.hardware.machine(), kernel.quota)));
            }
            Output::Throttle(quota, idle) if !gone => {
                if quota != Quota::Unknown && quota.limit() != kernel.quota {
                    checks.quota_write(
                        Scene {
                            time,
                            kernel,
                            cluster,
                        },
                        quota.limit(),
                    )?;
                    kernel.set_quota(quota.limit());
                }
                kernel.idle = idle.unwrap_or(kernel.idle);
            }
            Output::Watch(band) if kernel.hardware.ebpf => kernel.band = band,
            Output::Lift(_) | Output::Scrub => (kernel.quota, kernel.idle) = (None, false),
            Output::Update(intended) => {
                intended.iter().try_for_each(|it| {
                    checks.intent(
                        Scene {
                            time,
                            kernel,
                            cluster,
                        },
                        it,
                    )
                })?;
                self.writer.latest = intended;
            }
            Output::Reserve(_) => bail!("a node with no budget asked for a slot"),
            Output::Evict(order) => {
                match order.cause {
                    EvictionCause::Starvation => pods
                        .order(&order, time, checks.plan)
                        .map(|()| checks.ordered(time, order.cause))?,
                    _ => checks.order(
                        Scene {
                            time,
                            kernel,
                            cluster,
                        },
                        &order,
                    )?,
                }
                self.writer.evicting.push((arrival(time, cluster), order));
            }
            Output::Event(note, EventSubject::Pod(pod)) if note.reason == EventReason::Degraded => {
                pods.told(&note, &pod, time)?
            }
            Output::Event(note, _) => {
                time.log(format!("\"{note}\""));
                // Best-effort pods go on filling the page cache in a world that stands still.
                let is_about_cache = note.message.starts_with("best-effort cache goes first");
                if !(is_about_cache && pods.cache_is_filling) {
                    checks.note(time, &note)?;
                }
            }
            Output::Save(state) if !disk.frozen => disk.state = Some((*state, self.plan)),
            Output::SaveHistory(history) if !disk.frozen => disk.history = History::clone(&history),
            Output::KeepFiles(false) => {
                *disk = Disk {
                    frozen: true,
                    ..Disk::default()
                }
            }
            Output::KeepFiles(true) => disk.frozen = false,
            Output::Report if time.chance(0.005) => {
                checks.reasons(
                    Scene {
                        time,
                        kernel,
                        cluster,
                    },
                    &self.governor.status().reasons,
                )?;
            }
            _ => {}
        }
        Ok(None)
    }
}
