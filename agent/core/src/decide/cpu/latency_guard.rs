//! The latency guard: a cap on best-effort CPU while an online (Guaranteed or Burstable) pod waits
//! too long for a core.
//!
//! The guard gets one sample a second, and judges each pod by the share of its waits that were long.
//! While some pod is *delayed*, it tightens the cap by a fixed factor. Otherwise it relaxes the cap
//! in fixed steps until that is gone.
//!
//! Online pods also delay each other and themselves. If a pod is still delayed once best-effort pods
//! have all but stopped, they are not the cause. The cap is then lifted, and for some minutes each
//! pod's share is its *baseline*, which the guard tolerates.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::input::{ACCEPTED_LONG_SHARE, PodWaits},
    model::{Amount, Millicores, PodUid},
};

/// Each second in which a pod is delayed leaves this share of the cap.
const TIGHTEN_FACTOR: f64 = 0.6;
/// Each second in which none is gives back this share of the node.
const RELAX_SHARE: f64 = 0.05;
/// Best-effort pods that use less than this share of the node are not worth capping.
const MIN_USE_SHARE: f64 = 0.05;
/// They have all but stopped once the cap is this share of what they used before it.
const DEEPEST_CUT_SHARE: f64 = 0.2;

/// A count of long waits must pass the tolerated one by this many standard deviations.
const CHANCE_DEVIATIONS: f64 = 3.0;

/// A baseline is believed for this many seconds.
const BASELINE_SECONDS: u32 = 300;
/// A pod that has a baseline is delayed only above this multiple of it.
const BASELINE_FACTOR: f64 = 1.5;

/// The contention for the CPUs during one second.
#[derive(Clone, Debug, Default)]
pub struct ContentionSample {
    /// The online pods whose waits for a CPU were often long.
    pub often_long: BTreeMap<PodUid, PodWaits>,
    pub best_effort_use: Millicores,
}

/// A share of long waits that best-effort pods do not cause.
struct Baseline {
    long_share: f64,
    seconds_left: u32,
}

/// Decides the cap from one [`ContentionSample`] a second.
#[derive(Default)]
pub(super) struct LatencyGuard {
    cap: Option<Millicores>,
    /// What best-effort pods used in the last second without a cap.
    use_before_cap: Millicores,
    /// The pods that had too many long waits in the previous sample.
    suspected: BTreeSet<PodUid>,
    baselines: BTreeMap<PodUid, Baseline>,
}

impl LatencyGuard {
    pub(super) fn cap(&self) -> Option<Millicores> {
        self.cap
    }

    /// Takes one second's sample, on a node with `real` allocatable CPU.
    pub(super) fn observe(&mut self, sample: &ContentionSample, real: Millicores) {
        self.age_baselines();
        if self.cap.is_none() {
            self.use_before_cap = sample.best_effort_use;
        }

        // One bad second can be a pod's own burst, or a pause of the whole virtual machine.
        let suspected = self.pods_with_too_many_long_waits(sample);
        let has_delayed_pod = !suspected.is_disjoint(&self.suspected);
        self.suspected = suspected;
        if !has_delayed_pod {
            self.relax(real);
            return;
        }

        let is_worth_capping = sample.best_effort_use >= real.scale(MIN_USE_SHARE);
        let deepest_cut = self.use_before_cap.scale(DEEPEST_CUT_SHARE);
        let can_cut_deeper = self.cap.is_none_or(|cap| cap > deepest_cut);
        if is_worth_capping && can_cut_deeper {
            self.tighten(sample.best_effort_use);
        } else {
            self.cap = None;
            self.record_baselines(sample);
        }
    }

    fn pods_with_too_many_long_waits(&self, sample: &ContentionSample) -> BTreeSet<PodUid> {
        let mut pods = BTreeSet::new();
        for (pod, waits) in &sample.often_long {
            let baseline = self.baselines.get(pod);
            let tolerated_share = baseline.map_or(ACCEPTED_LONG_SHARE, |baseline| {
                baseline.long_share * BASELINE_FACTOR
            });

            // The count of rare events varies by about its own square root.
            let tolerated = tolerated_share * waits.count as f64;
            if waits.long as f64 > tolerated + CHANCE_DEVIATIONS * tolerated.sqrt() {
                pods.insert(pod.clone());
            }
        }
        pods
    }

    fn tighten(&mut self, best_effort_use: Millicores) {
        // Start from what is really used: a cap above that would change nothing.
        let start = self
            .cap
            .map_or(best_effort_use, |cap| cap.min(best_effort_use));
        self.cap = Some(start.scale(TIGHTEN_FACTOR));
    }

    fn relax(&mut self, real: Millicores) {
        let Some(cap) = self.cap else {
            return;
        };
        let relaxed = cap + real.scale(RELAX_SHARE);
        self.cap = if relaxed < real { Some(relaxed) } else { None };
    }

    /// Gives every pod of the sample a baseline, so that one cut answers for all of them.
    fn record_baselines(&mut self, sample: &ContentionSample) {
        for (pod, waits) in &sample.often_long {
            let baseline = Baseline {
                long_share: waits.long_share(),
                seconds_left: BASELINE_SECONDS,
            };
            self.baselines.insert(pod.clone(), baseline);
        }
    }

    fn age_baselines(&mut self) {
        self.baselines.retain(|_, baseline| {
            baseline.seconds_left -= 1;
            baseline.seconds_left > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::*;

    const REAL: Millicores = Millicores(2000);
    const UNCAPPED_USE: Millicores = Millicores(1100);

    /// A second of a service that takes half a core in 1,250 turns.
    fn service(long: u64) -> PodWaits {
        PodWaits {
            ran: Duration::from_millis(500),
            waited: Duration::from_millis(25 + 3 * long),
            count: 1250,
            long,
        }
    }

    /// Runs a guard, and returns the best-effort use of each second. `waits_at` gives the pods' waits
    /// from the second and that use.
    fn run(seconds: u64, mut waits_at: impl FnMut(u64, u64) -> Vec<PodWaits>) -> Vec<u64> {
        let mut guard = LatencyGuard::default();
        let mut uses = Vec::new();

        for second in 0..seconds {
            let best_effort_use = guard
                .cap()
                .map_or(UNCAPPED_USE, |cap| cap.min(UNCAPPED_USE));
            uses.push(best_effort_use.0);

            let mut often_long = BTreeMap::new();
            for (index, waits) in waits_at(second, best_effort_use.0).into_iter().enumerate() {
                if waits.are_often_long() {
                    often_long.insert(PodUid(index.to_string()), waits);
                }
            }
            let sample = ContentionSample {
                often_long,
                best_effort_use,
            };
            guard.observe(&sample, REAL);
        }
        uses
    }

    fn mean(uses: &[u64]) -> u64 {
        uses.iter().sum::<u64>() / uses.len() as u64
    }

    fn is_never_capped(uses: &[u64]) -> bool {
        uses.iter().all(|used| *used == UNCAPPED_USE.0)
    }

    /// In a scheduler trace with a p99 four times as long as alone, 107 of 5,000 waits in 4 s took 1
    /// to 4 ms. Their mean is under 0.1 ms, and about 18 a second pass 2 ms.
    #[test]
    fn a_few_long_waits_among_many_short_ones_bring_a_cap() {
        assert_eq!(run(3, |_, _| vec![service(18)]), [1100, 1100, 660]);
        assert!(is_never_capped(&run(30, |_, _| vec![service(6)])));
    }

    #[test]
    fn one_bad_second_brings_none() {
        let each_in_turn =
            |second: u64, _| vec![service(second % 2 * 500), service((second + 1) % 2 * 500)];

        assert!(is_never_capped(&run(30, each_in_turn)));
    }

    #[test]
    fn a_pod_that_only_computes_brings_none() {
        let computing = PodWaits {
            ran: Duration::from_secs(8),
            waited: Duration::from_millis(200),
            count: 50,
            long: 50,
        };

        assert!(is_never_capped(&run(30, |_, _| vec![computing])));
    }

    #[test]
    fn waits_that_best_effort_pods_do_not_cause_cost_them_little() {
        // The pods' own long waits vary from second to second.
        let mut rng = SmallRng::seed_from_u64(1);
        let crowded = |_, _| {
            let pods = (0..100).map(|pod| {
                let is_long = |_: &u64| rng.random_bool(f64::from(pod) / 2000.0);
                service((0..1250).filter(is_long).count() as u64)
            });
            pods.collect()
        };

        let used = mean(&run(900, crowded));

        assert!(used > 1000, "{used}");
    }

    #[test]
    fn a_pod_that_delays_itself_hides_no_other_that_best_effort_pods_delay() {
        let waits_at = |second, used: u64| {
            let caused = if second < 60 { 0 } else { used / 40 };
            vec![service(400), service(caused)]
        };

        let uses = run(200, waits_at);

        assert_eq!(mean(&uses[30..60]), UNCAPPED_USE.0);
        let when_harmful = mean(&uses[70..]);
        assert!((250..600).contains(&when_harmful), "{when_harmful}");
    }
}
