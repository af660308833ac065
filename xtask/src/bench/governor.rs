//! Puts a contender in charge of a tree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{Agent, Qos, Tree, wait_for};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use super::background::{Alarm, Background};
use super::contender::Contender;
use super::harness::Harness;
use super::models::{Model, SAMPLE, THRESHOLD_PERCENT, budget_at};

/// How often kubelet sets the weights of the QoS cgroups again.
pub(super) const KUBELET_PERIOD: Duration = Duration::from_secs(60);
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a model begins.
#[derive(Clone, Copy, Default)]
pub(super) struct Settled {
    /// The online use, in millicores, that its quota already fits.
    pub online: u64,
    /// Its first decision comes after one sample and this share of its period.
    pub phase: f64,
    /// In place of the usual threshold, for Plimsoll too.
    pub percent: Option<u64>,
}

impl Settled {
    fn budget(self, capacity: u64, online: u64) -> u64 {
        budget_at(self.percent.unwrap_or(THRESHOLD_PERCENT), capacity, online)
    }
}

pub(super) struct Governor<'a> {
    harness: &'a Harness<'a>,
    contender: Contender,
    tree: Arc<Tree>,
    agent: Option<Agent>,
    /// A model's loop, or kubelet's resets.
    thread: Option<Background>,
    since: Instant,
}

impl<'a> Governor<'a> {
    /// Returns once the contender's settings are in the cgroups.
    pub(super) fn start(
        harness: &'a Harness,
        contender: Contender,
        tree: &Arc<Tree>,
        settled: Settled,
    ) -> Result<Self> {
        harness.check()?;
        let (mut agent, mut thread) = (None, None);
        let shared = Arc::clone(tree);
        if let Some(model) = contender.model() {
            let capacity = harness.capacity();
            let hold = if contender == Contender::KoordinatorCpuset {
                confine
            } else {
                limit
            };
            hold(tree, settled.budget(capacity, settled.online))?;
            let job = move |alarm| follow((model, hold), &shared, capacity, settled, &alarm);
            thread = Some(Background::start(job));
        } else if contender.is_plimsoll() {
            agent = Some(start_agent(harness, contender, tree, settled)?);
            let mut waits = harness.until_reset.borrow_mut();
            let wait = waits
                .entry(contender)
                .or_insert(KUBELET_PERIOD.mul_f64(harness.chance()));
            let first = Instant::now() + *wait;
            thread = Some(Background::start(move |alarm| {
                reset(contender, &shared, first, &alarm)
            }));
        }
        let (tree, since) = (Arc::clone(tree), Instant::now());
        Ok(Self {
            harness,
            contender,
            tree,
            agent,
            thread,
            since,
        })
    }

    /// Plimsoll with the systemd driver's settings.
    pub(super) fn plimsoll(harness: &'a Harness, tree: &Arc<Tree>) -> Result<Self> {
        Self::start(harness, Contender::Systemd, tree, Settled::default())
    }

    pub(super) fn agent(&self) -> Result<&Agent> {
        self.agent
            .as_ref()
            .with_context(|| format!("{:?} runs no agent", self.contender))
    }

    /// One of the agent's metrics. Scraping costs it CPU, so keep this out of a measured window.
    pub(super) fn metric(&self, name: &str) -> Result<f64> {
        let value = self.agent()?.metrics()?.get(name, &[]);
        value.with_context(|| format!("the agent's /metrics lacks {name}"))
    }

    /// Fails unless the contender was at work until now.
    pub(super) fn finish(mut self) -> Result<()> {
        self.thread.as_mut().map_or(Ok(()), Background::stop)?;
        if let Some(agent) = &mut self.agent {
            let status = agent.stop()?;
            ensure!(
                status.success(),
                "the agent ended with {status}; its log:\n{}",
                agent.log()
            );
        }
        Ok(())
    }
}

impl Drop for Governor<'_> {
    fn drop(&mut self) {
        (self.thread, self.agent) = (None, None);
        // A throttled load needs CPU time even to die.
        let _ = self.tree.set_quota(None);
        if let Some(wait) = self
            .harness
            .until_reset
            .borrow_mut()
            .get_mut(&self.contender)
        {
            let left = wait.as_secs_f64() - self.since.elapsed().as_secs_f64();
            *wait = Duration::from_secs_f64(left.rem_euclid(KUBELET_PERIOD.as_secs_f64()));
        }
    }
}

fn start_agent(
    harness: &Harness,
    contender: Contender,
    tree: &Tree,
    settled: Settled,
) -> Result<Agent> {
    let cpu = match contender {
        Contender::Cgroupfs => serde_json::json!({}),
        _ => {
            serde_json::json!({"thresholdPercent": settled.percent.unwrap_or(THRESHOLD_PERCENT), "fixedBudget": contender.has_budget()})
        }
    };
    let policy = serde_json::json!({
        "apiVersion": "plimsoll.dev/v1alpha1",
        "kind": "ColocationPolicy",
        "metadata": {"name": "bench"},
        "spec": {"cpu": cpu},
    });
    let args = [
        "--idle-level",
        if contender.idles_root() {
            "root"
        } else {
            "pod"
        },
    ];
    let agent = Agent::start_binary(&harness.agent, tree, &policy.to_string(), &args)?;
    wait_for("the agent's quota and idle class", START_TIMEOUT, || {
        harness.check()?;
        let idle = if contender.idles_root() {
            tree.is_idle()?
        } else {
            tree.pods_are_idle()?
        };
        // That default writes nothing until the guard acts, so there is nothing to wait for.
        let idle = idle || contender == Contender::Cgroupfs;
        Ok((idle && (!contender.has_budget() || tree.quota()?.is_some())).then_some(()))
    })
    .with_context(|| format!("the agent's log:\n{}", agent.log()))?;
    let ebpf = agent.metrics()?.get("plimsoll_sensor_ebpf", &[]) == Some(1.0);
    ensure!(
        ebpf,
        "the agent could not load its kernel programs; its log:\n{}",
        agent.log()
    );
    Ok(agent)
}

/// Replays what kubelet's periodic update does to the best-effort root under each driver.
fn reset(contender: Contender, tree: &Tree, mut next: Instant, alarm: &Alarm) -> Result<()> {
    while alarm.reaches(next) {
        // This also writes kubelet's weight, which is all that happens to a root that is not idle.
        tree.set_idle(false)?;
        if contender.idles_root() {
            // systemd writes every property of the slice again.
            tree.set_quota(tree.quota()?)?;
        }
        next += KUBELET_PERIOD;
    }
    Ok(())
}

/// Holds the best-effort pods to so many millicores.
type Hold = fn(&Tree, u64) -> Result<()>;

fn limit(tree: &Tree, millis: u64) -> Result<()> {
    tree.set_quota(Some(millis))
}

/// Whole CPUs, rounded up, by each task's affinity. Koordinator's own least is two, which would be
/// all of a small machine.
fn confine(tree: &Tree, millis: u64) -> Result<()> {
    let (allowed, mut some) = (sched_getaffinity(None)?, CpuSet::new());
    let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    cpus.take(millis.div_ceil(1000).max(1) as usize)
        .for_each(|cpu| some.set(cpu));
    let list = if tree.is_v2() {
        "cgroup.threads"
    } else {
        "tasks"
    };
    let files = walkdir::WalkDir::new(tree.cpu_dir().join("besteffort"))
        .into_iter()
        .flatten();
    for file in files.filter(|file| file.file_name() == list) {
        for task in std::fs::read_to_string(file.path())?
            .lines()
            .filter_map(|it| Pid::from_raw(it.parse().ok()?))
        {
            // It may have ended meanwhile.
            let _ = sched_setaffinity(Some(task), &some);
        }
    }
    Ok(())
}

fn follow(
    (model, hold): (Model, Hold),
    tree: &Tree,
    capacity: u64,
    settled: Settled,
    alarm: &Alarm,
) -> Result<()> {
    let online = || anyhow::Ok(tree.cpu_time(Qos::Burstable)? + tree.cpu_time(Qos::Guaranteed)?);
    let mut last = settled.budget(capacity, settled.online);
    let mut next = Instant::now() + model.period().mul_f64(settled.phase);
    while alarm.reaches(next) {
        let (before, start) = (online()?, Instant::now());
        if !alarm.reaches(next + SAMPLE) {
            break;
        }
        let used = online()?
            .saturating_sub(before)
            .div_duration_f64(start.elapsed());
        if let Some(quota) = model.decide(
            last,
            capacity,
            settled.budget(capacity, (used * 1000.0) as u64),
        ) {
            hold(tree, quota.max(model.floor()))?;
            last = quota;
        }
        next += model.period();
    }
    Ok(())
}
