//! The harness that every section gets: the options, the agent's binary, random numbers, and
//! timing that Ctrl-C can interrupt.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{array, env, thread};

use anyhow::{Result, ensure};
use plimsoll_rig::{machine_cores, monotonic_now, require_root, work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::contender::Contender;
use super::options::Options;
use super::results::{SectionResult, Setup};
use crate::cargo::{build_agent, cargo};
use crate::files;
use crate::run::Run;

/// The time between checks for Ctrl-C during a sleep. It is long, so that the wake-ups disturb no
/// measurement.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The state that all sections of one benchmark run share.
#[derive(Clone)]
pub(super) struct Harness<'a> {
    pub options: &'a Options,
    /// The `plimsoll` binary to measure.
    pub agent_binary: PathBuf,
    /// The machine's number of CPUs.
    pub cores: usize,
    /// The time until the next replay of kubelet's periodic cgroup update, for each contender.
    /// The countdown carries over from one of the contender's runs to the next.
    pub time_to_kubelet_update: RefCell<HashMap<Contender, Duration>>,
    rng: RefCell<SmallRng>,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Harness<'a> {
    /// Checks that the machine is suitable, and builds the programs that the sections run.
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        require_root()?;
        let cores = machine_cores()?;
        ensure!(
            cores >= 2,
            "the benchmark moves a whole core of load: run it on two or more"
        );

        let agent_binary = match &options.agent {
            Some(path) => path.clone(),
            None => build_agent(&options.profile)?,
        };
        check_is_file(&agent_binary)?;
        cargo(&["build", "--bin", "plimsoll-load"]).run()?;

        // The first call calibrates the online load's work, so make it before any load runs.
        work::rounds_per_request();

        // From here on a signal becomes an error, so that the cgroups still get removed.
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }

        let seed = monotonic_now().as_nanos() as u64;
        Ok(Self {
            options,
            agent_binary,
            cores,
            time_to_kubelet_update: RefCell::default(),
            rng: RefCell::new(SmallRng::seed_from_u64(seed)),
            interrupted,
        })
    }

    /// Returns a harness that measures another build of the agent.
    pub(super) fn with_agent(&self, agent_binary: &Path) -> Result<Self> {
        check_is_file(agent_binary)?;

        Ok(Self {
            agent_binary: agent_binary.to_owned(),
            ..self.clone()
        })
    }

    /// Starts a section's result. `method` has the parameters with which the section measures.
    pub(super) fn new_result(&self, method: Value) -> Result<SectionResult> {
        let profile = match self.options.agent {
            Some(_) => None,
            None => Some(self.options.profile.clone()),
        };
        let setup = Setup {
            cpu: cpu_model()?,
            cores: self.cores,
            kernel: kernel_version()?,
            profile,
            quick: self.options.quick,
        };

        Ok(SectionResult {
            setup,
            method,
            ..SectionResult::default()
        })
    }

    /// Returns the machine's size in millicores.
    pub(super) fn capacity_millis(&self) -> u64 {
        self.cores as u64 * 1000
    }

    /// Picks a parameter's value for a full run, or for a run with `--quick`.
    pub(super) fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }

    /// Returns how often to repeat a comparison: `default`, unless the options say otherwise.
    pub(super) fn repeats(&self, default: usize) -> usize {
        match self.options.repeats {
            Some(repeats) => repeats.into(),
            None => self.full_or_quick(default, 1),
        }
    }

    /// Returns the contenders that `--only` names, or else `default`.
    pub(super) fn contenders(&self, default: &[Contender]) -> Vec<Contender> {
        if self.options.only.is_empty() {
            default.to_vec()
        } else {
            self.options.only.clone()
        }
    }

    /// Returns a random number that is at least 0 and below 1.
    pub(super) fn random_fraction(&self) -> f64 {
        self.rng.borrow_mut().random()
    }

    /// Fails once the user has interrupted the benchmark.
    pub(super) fn check_interrupted(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    /// Sleeps, and fails early if the user interrupts the benchmark.
    pub(super) fn sleep(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;

        while let Some(remaining) = end.checked_duration_since(Instant::now()) {
            self.check_interrupted()?;
            thread::sleep(remaining.min(INTERRUPT_CHECK_INTERVAL));
        }
        self.check_interrupted()
    }

    /// Measures how much a counter grows per second, over `window`.
    pub(super) fn rate(
        &self,
        window: Duration,
        mut read_counter: impl FnMut() -> Result<f64>,
    ) -> Result<f64> {
        let [rate] = self.rates(window, || Ok([read_counter()?]))?;
        Ok(rate)
    }

    /// Measures how much each of several counters grows per second, over the same `window`.
    pub(super) fn rates<const N: usize>(
        &self,
        window: Duration,
        mut read_counters: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let before = read_counters()?;
        let start = Instant::now();

        self.sleep(window)?;

        let after = read_counters()?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(array::from_fn(|index| {
            (after[index] - before[index]) / seconds
        }))
    }
}

/// Returns the items, rotated left by `offset`.
///
/// Each repeat of a comparison uses another offset, so that drift in the machine favours no item.
pub(super) fn rotated<T: Copy>(items: &[T], offset: usize) -> impl Iterator<Item = T> {
    items.iter().copied().cycle().skip(offset).take(items.len())
}

fn check_is_file(agent_binary: &Path) -> Result<()> {
    ensure!(
        agent_binary.is_file(),
        "{} is not a file: give the path of a built plimsoll",
        agent_binary.display()
    );
    Ok(())
}

/// Returns the CPU's model name, or the architecture if the kernel gives none.
fn cpu_model() -> Result<String> {
    for line in read_text("/proc/cpuinfo")?.lines() {
        if line.starts_with("model name")
            && let Some((_key, model)) = line.split_once(": ")
        {
            return Ok(model.to_owned());
        }
    }
    Ok(env::consts::ARCH.to_owned())
}

fn kernel_version() -> Result<String> {
    let release = read_text("/proc/sys/kernel/osrelease")?;

    // The suffix after a dash names a build, not a version of the kernel.
    let version = release.split(['-', '\n']).next().unwrap_or_default();
    Ok(version.to_owned())
}

fn read_text(path: &str) -> Result<String> {
    let bytes = files::read(Path::new(path))?;
    Ok(String::from_utf8(bytes)?)
}
