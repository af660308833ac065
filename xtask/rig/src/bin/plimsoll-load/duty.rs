//! The duty load, which keeps a chosen number of cores busy.
//!
//! Each worker thread stands for one core. To use 2.3 cores, workers 0 and 1 spin, worker 2 spins
//! for 30% of each cycle, and the others sleep.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use plimsoll_rig::{DutyStep, monotonic_now, work};

/// The length of a duty cycle. It is far shorter than a CFS quota period, so that a fraction of
/// a core looks smooth to the agent.
const CYCLE: Duration = Duration::from_millis(5);
const ROUNDS_BETWEEN_CLOCK_READS: u64 = 1000;

/// The state that the threads of a duty load share.
#[derive(Default)]
pub(crate) struct Duty {
    /// The number of cores to keep busy, as the bits of an `f64`. Busy workers read it without
    /// the lock, so they never block.
    cores_bits: AtomicU64,
    /// Whether a request has overridden the schedule. This lock is held while the number of
    /// cores changes.
    is_overridden: Mutex<bool>,
    cores_changed: Condvar,
}

impl Duty {
    /// Starts the workers, and a thread that follows the schedule.
    pub(crate) fn start(steps: Vec<DutyStep>, repeat: bool, machine_cores: usize) -> Arc<Self> {
        let duty = Arc::new(Self::default());

        // Start enough workers for the whole machine, or for the largest step if that is more.
        let workers = steps
            .iter()
            .map(|step| step.cores.ceil() as usize)
            .fold(machine_cores, usize::max);
        for index in 0..workers {
            let duty = Arc::clone(&duty);
            thread::spawn(move || duty.run_worker(index));
        }

        let scheduled = Arc::clone(&duty);
        thread::spawn(move || {
            if repeat {
                scheduled.follow_schedule(steps.iter().cycle());
            } else {
                scheduled.follow_schedule(steps.iter());
            }
        });
        duty
    }

    /// Abandons the schedule and keeps `cores` busy. Returns the time of the change.
    pub(crate) fn override_schedule(&self, cores: f64) -> Duration {
        let mut is_overridden = self.lock();
        *is_overridden = true;

        // Read the clock first, since a worker that wakes up may take this thread's CPU.
        let changed_at = monotonic_now();
        self.set_cores(cores);
        changed_at
    }

    fn follow_schedule<'a>(&self, steps: impl Iterator<Item = &'a DutyStep>) {
        let mut step_end = Instant::now();

        for step in steps {
            let is_overridden = self.lock();
            if *is_overridden {
                return;
            }
            self.set_cores(step.cores);
            drop(is_overridden);

            step_end += step.duration;
            thread::sleep(step_end.saturating_duration_since(Instant::now()));
        }
    }

    fn run_worker(&self, index: usize) {
        let busy_share = || self.busy_share_of(index);
        let mut next_cycle = Instant::now();

        loop {
            // Use the wall clock: reading a CPU clock would itself be a scheduler event.
            let busy_since = Instant::now();
            while busy_since.elapsed().div_duration_f64(CYCLE) < busy_share() {
                work::run(ROUNDS_BETWEEN_CLOCK_READS);
            }

            // Cycles keep to a fixed grid, so that a late wake-up does not lower the share.
            next_cycle += CYCLE;
            let now = Instant::now();

            if busy_share() <= 0.0 {
                // Sleep until this worker is needed again.
                let is_unneeded = |_: &mut bool| busy_share() <= 0.0;
                drop(self.cores_changed.wait_while(self.lock(), is_unneeded));
                next_cycle = Instant::now();
            } else if busy_share() < 1.0 && next_cycle > now {
                // Sleep for the rest of the cycle, unless the number of cores changes first.
                let rest = next_cycle - now;
                drop(self.cores_changed.wait_timeout(self.lock(), rest));
            } else {
                // The worker is fully busy or behind the grid, so its next cycle starts at once.
                next_cycle = now;
            }
        }
    }

    /// Returns the share of each cycle, from 0 to 1, for which a worker should spin.
    fn busy_share_of(&self, worker_index: usize) -> f64 {
        let cores = f64::from_bits(self.cores_bits.load(Ordering::Relaxed));
        (cores - worker_index as f64).clamp(0.0, 1.0)
    }

    fn set_cores(&self, cores: f64) {
        self.cores_bits.store(cores.to_bits(), Ordering::Relaxed);
        self.cores_changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.is_overridden
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
