//! Keeps a chosen number of cores busy: whole ones by spinning, the fraction by a duty cycle.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_rig::{Step, monotonic, work};

/// Far shorter than a quota period, so that a fraction looks smooth to the agent.
const CYCLE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Duty {
    /// The bits of an `f64`. Busy workers read it without the lock, so they never block.
    cores: AtomicU64,
    /// Whether the owner has overridden the schedule. Held while `cores` changes.
    overridden: Mutex<bool>,
    changed: Condvar,
}

pub(crate) fn start(steps: Vec<Step>, repeat: bool, machine_cores: usize) -> Arc<Duty> {
    let duty = Arc::new(Duty::default());
    let workers = steps
        .iter()
        .map(|step| step.cores.ceil() as usize)
        .fold(machine_cores, usize::max);
    for index in 0..workers {
        let duty = Arc::clone(&duty);
        thread::spawn(move || duty.work(index as f64));
    }
    let scheduled = Arc::clone(&duty);
    let count = if repeat { usize::MAX } else { steps.len() };
    thread::spawn(move || scheduled.follow(steps.iter().cycle().take(count)));
    duty
}

impl Duty {
    /// Abandons the schedule for `cores`, and returns when that happened.
    pub(crate) fn take_over(&self, cores: f64) -> Duration {
        let mut overridden = self.lock();
        *overridden = true;
        // Read first, since a woken worker may take this thread's CPU.
        let at = monotonic();
        self.set(cores);
        at
    }

    fn follow<'a>(&self, steps: impl Iterator<Item = &'a Step>) {
        let mut end = Instant::now();
        for step in steps {
            let overridden = self.lock();
            if *overridden {
                return;
            }
            self.set(step.cores);
            drop(overridden);
            end += step.duration;
            thread::sleep(end.saturating_duration_since(Instant::now()));
        }
    }

    fn work(&self, index: f64) {
        let share = || (f64::from_bits(self.cores.load(Ordering::Relaxed)) - index).clamp(0.0, 1.0);
        let mut start = Instant::now();
        loop {
            // Timed by the wall clock: reading a CPU clock would itself be a scheduler event.
            let began = Instant::now();
            while began.elapsed().div_duration_f64(CYCLE) < share() {
                work::run(1000);
            }
            // Cycles keep to a grid, so that a late wake-up does not lower the share.
            start += CYCLE;
            let now = Instant::now();
            if share() <= 0.0 {
                drop(self.changed.wait_while(self.lock(), |_| share() <= 0.0));
                start = Instant::now();
            } else if share() < 1.0 && start > now {
                drop(self.changed.wait_timeout(self.lock(), start - now));
            } else {
                start = now;
            }
        }
    }

    fn set(&self, cores: f64) {
        self.cores.store(cores.to_bits(), Ordering::Relaxed);
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.overridden
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
