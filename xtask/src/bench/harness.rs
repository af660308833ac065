//! What all sections share: the options, the agent's binary, chance, and sleep that Ctrl-C ends.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_rig::{machine_cores, monotonic_now, require_root, work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Options;
use super::contender::Contender;
use crate::cargo::{build_agent, cargo};
use crate::run::Run;

/// Long, so that looking for Ctrl-C disturbs no measurement.
const NAP: Duration = Duration::from_millis(250);

pub(super) struct Harness<'a> {
    pub options: &'a Options,
    pub agent: PathBuf,
    pub cores: usize,
    /// Each contender's time to kubelet's next reset, which runs on from one run to the next.
    pub until_reset: RefCell<HashMap<Contender, Duration>>,
    random: RefCell<SmallRng>,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Harness<'a> {
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        require_root()?;
        let cores = machine_cores()?;
        ensure!(
            cores >= 2,
            "the benchmark moves a whole core of load: run it on two or more"
        );
        let agent = options
            .agent
            .clone()
            .map_or_else(|| build_agent(&options.profile), Ok)?;
        ensure!(
            agent.is_file(),
            "{} is no file: give --agent a built plimsoll",
            agent.display()
        );
        cargo(&["build", "--bin", "plimsoll-load"]).run()?;
        // Calibrated now, before any load runs.
        work::rounds_per_request();

        // From here on a signal becomes an error, so that the cgroups get removed.
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let random = RefCell::new(SmallRng::seed_from_u64(monotonic_now().as_nanos() as u64));
        Ok(Self {
            options,
            agent,
            cores,
            until_reset: RefCell::default(),
            random,
            interrupted,
        })
    }

    /// The machine in millicores.
    pub(super) fn capacity(&self) -> u64 {
        self.cores as u64 * 1000
    }

    /// `full`, or `quick` under `--quick`.
    pub(super) fn size<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }

    pub(super) fn repeats(&self, usual: usize) -> usize {
        self.options
            .repeats
            .map_or(self.size(usual, 1), usize::from)
    }

    /// Those named by `--only`, or else the usual ones.
    pub(super) fn contenders(&self, usual: &[Contender]) -> Vec<Contender> {
        if self.options.only.is_empty() {
            usual
        } else {
            &self.options.only
        }
        .to_vec()
    }

    /// A random number from 0 up to 1.
    pub(super) fn chance(&self) -> f64 {
        self.random.borrow_mut().random()
    }

    /// Fails once the user has asked for the end.
    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    pub(super) fn sleep(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            thread::sleep(left.min(NAP));
        }
        self.check()
    }

    /// How fast each of some counters grows, a second, over `window`.
    pub(super) fn rates<const N: usize>(
        &self,
        window: Duration,
        mut read: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let (before, start) = (read()?, Instant::now());
        self.sleep(window)?;
        let (after, seconds) = (read()?, start.elapsed().as_secs_f64());
        Ok(std::array::from_fn(|index| {
            (after[index] - before[index]) / seconds
        }))
    }
}

/// The items in an order that moves on with each repeat, so that drift favours none.
pub(super) fn rotated<T: Copy>(items: &[T], repeat: usize) -> impl Iterator<Item = T> {
    items.iter().copied().cycle().skip(repeat).take(items.len())
}
