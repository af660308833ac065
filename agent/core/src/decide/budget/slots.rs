//! The budget is a fixed number of slots. One is taken before an eviction, and stays taken for a
//! window after it, so no window sees more than one user of any slot.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Share, Workload};

/// The longest time from reading the clock for a slot to the end of the eviction.
pub const MARGIN: Duration = Duration::from_secs(50);
/// How long a slot that has run out is kept for the node that is next.
const PREFERENCE: Duration = Duration::from_secs(90);
const BETWEEN_MOVES: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// A slot serves any number of evictions on one node.
    Nodes,
    /// A slot serves one eviction.
    Pods(Workload),
    /// Its one slot keeps a workload from moving twice in an hour.
    Moves(Workload),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// A node.
    pub holder: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The node that waits for it.
    pub next: Option<String>,
}

/// A node's wish for a slot, by the API server's clock.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub node: &'a str,
    pub now: Timestamp,
    pub window: Duration,
}

/// How many slots a share of so many nodes or pods is.
pub fn count(share: Share, among: usize) -> usize {
    ((share.0 * among as f64 + 1e-9) as usize).max(1)
}

/// Moves keep to some of the nodes' slots, so that they leave room for nodes under pressure.
pub fn open_to_moves(count: usize) -> usize {
    count.div_ceil(2)
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.saturating_add(span).unwrap_or(Timestamp::MAX)
}

impl Claim<'_> {
    /// What to write in place of `found`. Absent if that slot is not to be had.
    pub fn take(self, pool: &Pool, found: Option<&Slot>) -> Option<Slot> {
        let (holder, until) = (self.node.into(), self.until(pool));
        let fresh = Slot {
            holder,
            since: self.now,
            until,
            next: None,
        };
        let Some(found) = found else {
            return Some(fresh);
        };
        if self.now >= found.until {
            let is_next = found.next.as_ref().is_none_or(|next| next == self.node);
            return (is_next || self.now >= after(found.until, PREFERENCE)).then_some(fresh);
        }
        // With another node waiting, a turn lasts one window.
        let may_go_on = found.next.is_none() || self.now < after(found.since, self.window);
        (*pool == Pool::Nodes && found.holder == self.node && may_go_on)
            .then(|| self.prolong(pool, found))
    }

    /// For an eviction that did not wait: it holds up whoever comes after.
    pub fn prolong(self, pool: &Pool, found: &Slot) -> Slot {
        Slot {
            until: found.until.max(self.until(pool)),
            ..found.clone()
        }
    }

    /// The slot with this node next in turn, if no other is.
    pub fn queue(self, found: &Slot) -> Option<Slot> {
        found.next.is_none().then(|| Slot {
            next: Some(self.node.into()),
            ..found.clone()
        })
    }

    fn until(self, pool: &Pool) -> Timestamp {
        let window = if matches!(pool, Pool::Moves(_)) {
            BETWEEN_MOVES
        } else {
            self.window
        };
        after(self.now, window.saturating_add(MARGIN))
    }
}
