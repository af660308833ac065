//! Holds the kernel programs' runtime against the cgroups' own accounting.
//!
//! The programs see only what the scheduler reports. Linux 5.15 reports nothing of real-time and
//! deadline threads, and a later kernel may leave out something else. What they miss is added.

use std::time::Duration;

use plimsoll_core::{
    decide::{CYCLE, input::Runtimes},
    model::Moment,
};

/// The two are not read at one instant, so a gap counts only if it is this share of the runtime,
/// and this share of one CPU.
const LEAST_SHARE_OF_RUNTIME: f64 = 0.02;
const LEAST_SHARE_OF_A_CPU: f64 = 0.05;

#[derive(Default)]
pub(super) struct Crosscheck {
    last: Option<Sample>,
    /// The runtime of each class that the programs have missed so far.
    pub missed_online: Duration,
    pub missed_best_effort: Duration,
    /// They missed some between the last two samples.
    pub is_missing_runtime: bool,
}

#[derive(Clone, Copy)]
struct Sample {
    programs: Runtimes,
    files: Runtimes,
}

impl Crosscheck {
    /// The files are read once a cycle while the two agree, and else at each chance.
    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.is_missing_runtime
            || self
                .last
                .is_none_or(|last| now.since(last.files.at) >= CYCLE)
    }

    pub(super) fn compare(&mut self, programs: Runtimes, files: Runtimes) {
        let Some(last) = self.last.replace(Sample { programs, files }) else {
            return;
        };
        let elapsed = files.at.since(last.files.at);
        let missed = |class: fn(&Runtimes) -> Duration| {
            let truth = class(&files).saturating_sub(class(&last.files));
            let counted = class(&programs).saturating_sub(class(&last.programs));
            let gap = truth.saturating_sub(counted);
            let noise = truth
                .mul_f64(LEAST_SHARE_OF_RUNTIME)
                .max(elapsed.mul_f64(LEAST_SHARE_OF_A_CPU));
            if gap > noise { gap } else { Duration::ZERO }
        };

        let online = missed(|it| it.online);
        let best_effort = missed(|it| it.best_effort);
        self.missed_online += online;
        self.missed_best_effort += best_effort;
        self.is_missing_runtime = !(online + best_effort).is_zero();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for a minute, in which the programs count so many of the online pods' millicores.
    /// Returns how often the files were read too.
    fn after_a_minute(counted_millis: u32, true_millis: u32) -> (Crosscheck, usize) {
        let mut check = Crosscheck::default();
        let mut reads = 0;
        for second in 0..=60 {
            let at = Moment(Duration::from_secs(second));
            let runtimes = |millis| Runtimes {
                at,
                online: Duration::from_millis(second) * millis,
                best_effort: Duration::from_secs(second),
            };
            if check.is_due(at) {
                check.compare(runtimes(counted_millis), runtimes(true_millis));
                reads += 1;
            }
        }
        (check, reads)
    }

    #[test]
    fn runtime_that_the_scheduler_does_not_report_is_added() {
        let (check, reads) = after_a_minute(1000, 3000);
        assert_eq!(
            (
                check.missed_online.as_secs(),
                check.missed_best_effort.as_secs()
            ),
            (120, 0)
        );
        assert!(check.is_missing_runtime && reads > 50);
    }

    #[test]
    fn a_small_gap_adds_nothing_and_the_files_are_seldom_read() {
        for (counted, truth) in [(10, 40), (200_000, 201_000), (1100, 1000)] {
            let (check, reads) = after_a_minute(counted, truth);
            assert_eq!(
                (check.missed_online, reads),
                (Duration::ZERO, 13),
                "{counted} of {truth}"
            );
        }
    }
}
