//! Notices when online CPU demand leaves the band that the agent set.
//!
//! Each edge is a cumulative-sum test: runtime beyond the edge adds up until it passes the slack.
//! A big step is therefore seen sooner than a small one, and the moment at which the sum was last
//! zero says when the step began. The kernel and the simulations run this same code.

use bytemuck::{Pod, Zeroable};

/// A sum older than this starts again, which also keeps the arithmetic within 64 bits.
const LONGEST_RUN_NS: u64 = 60_000_000_000;

/// The reports of one tick come within this time.
const ONE_TICK_NS: u64 = 500_000;

/// Cumulative runtime at a moment.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Reading {
    pub at_ns: u64,
    pub runtime_ns: u64,
}

/// The demand that needs no decision. The default band is off.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Band {
    pub low_millicores: u64,
    pub high_millicores: u64,
    pub low_slack_ns: u64,
    pub high_slack_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rose,
    Fell,
}

/// Demand was outside the band between two readings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub direction: Direction,
    pub from: Reading,
    pub to: Reading,
}

/// Where each edge's sum was last zero.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Watch {
    above_since: Reading,
    /// The reading after that. The step began between the two, so a rate from here is undiluted.
    first_above: Reading,
    below_since: Reading,
}

impl Watch {
    #[inline(always)]
    pub fn observe(&mut self, band: &Band, now: Reading) -> Option<Crossing> {
        let (used, allowed) = compare(self.above_since, now, band.high_millicores);
        let excess = used.saturating_sub(allowed);
        let (used, expected) = compare(self.below_since, now, band.low_millicores);
        let deficit = expected.saturating_sub(used);

        if self.first_above.at_ns <= self.above_since.at_ns {
            self.first_above = now;
        }
        let crossing = if excess > band.high_slack_ns {
            let is_later = now.at_ns.saturating_sub(self.first_above.at_ns) > ONE_TICK_NS;
            let from = if is_later {
                self.first_above
            } else {
                self.above_since
            };
            Some(Crossing {
                direction: Direction::Rose,
                from,
                to: now,
            })
        } else if deficit > band.low_slack_ns {
            Some(Crossing {
                direction: Direction::Fell,
                from: self.below_since,
                to: now,
            })
        } else {
            None
        };
        if excess == 0 || crossing.is_some() {
            self.above_since = now;
        }
        if deficit == 0 || crossing.is_some() {
            self.below_since = now;
        }
        crossing
    }
}

/// The runtime between two readings, and what `millicores` would have used meanwhile.
#[inline(always)]
fn compare(from: Reading, to: Reading, millicores: u64) -> (u64, u64) {
    let elapsed = to.at_ns.saturating_sub(from.at_ns);
    if millicores == 0 || elapsed > LONGEST_RUN_NS {
        return (0, 0);
    }
    (
        to.runtime_ns.saturating_sub(from.runtime_ns),
        (elapsed / 1000).wrapping_mul(millicores),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;
    const BAND: Band = Band {
        low_millicores: 400,
        high_millicores: 600,
        low_slack_ns: 40 * MS,
        high_slack_ns: 18 * MS,
    };

    /// Half a core for a second, then `millicores`; the first crossing as (direction, from, to) in ms.
    fn step_to(band: Band, millicores: u64) -> Option<(Direction, u64, u64)> {
        let mut watch = Watch::default();
        let mut runtime_ns = 0;
        (1..5000).find_map(|ms| {
            runtime_ns += 1000 * if ms <= 1000 { 500 } else { millicores };
            let found = watch.observe(
                &band,
                Reading {
                    at_ns: ms * MS,
                    runtime_ns,
                },
            )?;
            Some((found.direction, found.from.at_ns / MS, found.to.at_ns / MS))
        })
    }

    #[test]
    fn a_step_is_dated_from_its_start() {
        assert_eq!(step_to(BAND, 1500), Some((Direction::Rose, 1001, 1021)));
        assert_eq!(step_to(BAND, 0), Some((Direction::Fell, 1000, 1101)));
    }

    #[test]
    fn demand_inside_the_band_or_with_no_band_is_quiet() {
        assert_eq!(step_to(BAND, 599), None);
        assert_eq!(step_to(Band::default(), 64_000), None);
    }
}
