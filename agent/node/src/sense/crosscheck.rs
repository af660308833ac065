//! Checks the eBPF programs' runtime against the cgroups' own accounting.
//!
//! The programs see only what the scheduler's tracepoint reports. Linux 5.15 reports nothing of
//! real-time and deadline threads, and a later kernel may leave out something else. What the programs
//! miss is added to their totals.

use std::time::Duration;

use plimsoll_core::{
    decide::{CYCLE, Runtimes},
    model::Moment,
};

// The two sources are not read at one instant, so a gap counts only if it is more than both this
// share of the runtime and this share of one CPU.
const NOISE_SHARE_OF_RUNTIME: f64 = 0.02;
const NOISE_SHARE_OF_A_CPU: f64 = 0.05;

/// The runtime that the programs have missed.
#[derive(Default)]
pub(super) struct Crosscheck {
    last: Option<Comparison>,
    /// The online pods' runtime that the programs have missed so far.
    pub(super) missed_online: Duration,
    pub(super) missed_best_effort: Duration,
    /// The programs missed some runtime between the last two comparisons.
    pub(super) is_missing_runtime: bool,
}

/// The totals from both sources, read at about the same time.
#[derive(Clone, Copy)]
struct Comparison {
    programs: Runtimes,
    files: Runtimes,
}

impl Crosscheck {
    /// The files are read once a cycle while the two sources agree, and otherwise at each chance.
    pub(super) fn is_due(&self, now: Moment) -> bool {
        let cycle_has_passed = self
            .last
            .is_none_or(|last| now.since(last.files.at) >= CYCLE);
        self.is_missing_runtime || cycle_has_passed
    }

    pub(super) fn compare(&mut self, programs: Runtimes, files: Runtimes) {
        let now = Comparison { programs, files };
        let Some(last) = self.last.replace(now) else {
            return;
        };

        let online = missed_between(last, now, |runtimes| runtimes.online);
        let best_effort = missed_between(last, now, |runtimes| runtimes.best_effort);

        self.missed_online += online;
        self.missed_best_effort += best_effort;
        self.is_missing_runtime = !online.is_zero() || !best_effort.is_zero();
    }
}

/// The runtime of one class of pod that the files gained and the programs did not, unless it is noise.
fn missed_between(from: Comparison, to: Comparison, class: fn(Runtimes) -> Duration) -> Duration {
    let in_files = class(to.files).saturating_sub(class(from.files));
    let in_programs = class(to.programs).saturating_sub(class(from.programs));
    let gap = in_files.saturating_sub(in_programs);

    let elapsed = to.files.at.since(from.files.at);
    let noise = in_files
        .mul_f64(NOISE_SHARE_OF_RUNTIME)
        .max(elapsed.mul_f64(NOISE_SHARE_OF_A_CPU));
    if gap > noise { gap } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs for a minute, in which the programs count `counted` of the online pods' `actual`
    /// millicores. Also returns how often the files were read.
    fn after_a_minute(counted: u32, actual: u32) -> (Crosscheck, usize) {
        let mut check = Crosscheck::default();
        let mut file_reads = 0;

        for second in 0..=60 {
            let at = Moment(Duration::from_secs(second));
            let runtimes = |millicores| Runtimes {
                at,
                online: Duration::from_millis(second) * millicores,
                best_effort: Duration::from_secs(second),
            };
            if check.is_due(at) {
                check.compare(runtimes(counted), runtimes(actual));
                file_reads += 1;
            }
        }
        (check, file_reads)
    }

    #[test]
    fn runtime_that_the_scheduler_does_not_report_is_added() {
        let (check, file_reads) = after_a_minute(1000, 3000);

        assert_eq!(check.missed_online.as_secs(), 120);
        assert_eq!(check.missed_best_effort.as_secs(), 0);
        assert!(check.is_missing_runtime);
        assert!(file_reads > 50);
    }

    #[test]
    fn a_small_gap_adds_nothing_and_the_files_are_seldom_read() {
        for (counted, actual) in [(10, 40), (200_000, 201_000), (1100, 1000)] {
            let (check, file_reads) = after_a_minute(counted, actual);

            assert_eq!(check.missed_online, Duration::ZERO, "{counted} of {actual}");
            assert_eq!(file_reads, 13, "{counted} of {actual}");
        }
    }
}
