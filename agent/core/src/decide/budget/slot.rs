//! The slots of the eviction budget, and the rules for taking one.
//!
//! A slot is taken before an eviction, and stays taken for a whole window after it. So no window
//! sees more than one user of any slot, and the number of slots bounds the evictions.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    decide::pressure::victim::MOVE_INTERVAL,
    model::{Pod, Share, Workload},
};

/// The longest time from reading the clock for a slot to the end of the eviction. A slot is held
/// for this long beyond its window.
pub const EVICTION_MARGIN: Duration = Duration::from_secs(50);
/// How long an expired slot is kept for the node that is next in turn.
const KEPT_FOR_NEXT: Duration = Duration::from_secs(90);

/// The size of the eviction budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetLimits {
    /// The time over which evictions are counted.
    pub window: Duration,
    /// The share of the nodes that may evict in one window.
    pub nodes: Share,
    /// The share of a workload's pods that may be evicted in one window.
    pub workload: Share,
}

impl BudgetLimits {
    /// The limits of an agent that is given no flags.
    pub const DEFAULT: Self = Self {
        window: Duration::from_mins(5),
        nodes: Share(0.1),
        workload: Share(0.25),
    };

    /// Whether the pod's eviction needs one of its workload's slots.
    pub(super) fn limits_workload_of(&self, pod: &Pod) -> bool {
        let is_unlimited = pod.workload.is_bare_pod() || self.workload.0 >= 1.0;
        !is_unlimited
    }
}

/// A set of interchangeable slots, which stands for one of the budget's limits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlotPool {
    /// Each slot serves any number of evictions on one node.
    Nodes,
    /// Each slot serves the eviction of one of the workload's pods.
    Pods(Workload),
    /// The pool's only slot keeps the workload from moving twice in an hour.
    Moves(Workload),
}

/// The address of a slot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId {
    pub pool: SlotPool,
    pub index: usize,
}

impl SlotId {
    /// The slot that is held for an hour after a pod of this workload has moved.
    pub fn for_moves(workload: &Workload) -> Self {
        Self {
            pool: SlotPool::Moves(workload.clone()),
            index: 0,
        }
    }
}

/// The contents of a slot that has been taken. The slot may have expired since.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetSlot {
    /// The name of the node that took the slot.
    pub holder: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The name of the node that is next in turn.
    pub next: Option<String>,
}

/// The number of slots for a share of `total` nodes or pods. It rounds down, with a minimum of one.
pub fn slot_count(share: Share, total: usize) -> usize {
    // Without this, 29% of 100 would be 28.999…, and round down to 28.
    const ROUNDING_SLACK: f64 = 1e-9;

    let slots = share.0 * total as f64 + ROUNDING_SLACK;
    (slots as usize).max(1)
}

/// Moves may use only half of the nodes' slots, which leaves the rest to nodes under pressure.
pub fn slots_open_to_moves(node_slots: usize) -> usize {
    node_slots.div_ceil(2)
}

/// A node's request for a slot. Its methods return what the node may write into a slot.
#[derive(Clone, Copy)]
pub struct SlotRequest<'a> {
    pub node: &'a str,
    /// The time by the store's clock, which all nodes share.
    pub now: Timestamp,
    pub window: Duration,
}

impl SlotRequest<'_> {
    /// Takes a slot whose contents are `current`. Returns `None` if it is not available.
    pub fn take(self, pool: &SlotPool, current: Option<&BudgetSlot>) -> Option<BudgetSlot> {
        let Some(current) = current else {
            return Some(self.new_slot(pool));
        };

        if self.now >= current.until {
            let another_is_next = current.next.as_ref().is_some_and(|next| next != self.node);
            let is_kept = another_is_next && self.now < after(current.until, KEPT_FOR_NEXT);
            return (!is_kept).then(|| self.new_slot(pool));
        }

        // A node may go on evicting under its own slot. But once another node waits for the slot,
        // a turn lasts only one window.
        let is_own = *pool == SlotPool::Nodes && current.holder == self.node;
        let turn_is_over = current.next.is_some() && self.now >= after(current.since, self.window);
        (is_own && !turn_is_over).then(|| self.prolong(pool, current))
    }

    /// Extends a slot to cover an eviction that is made now, whoever holds the slot.
    pub fn prolong(self, pool: &SlotPool, current: &BudgetSlot) -> BudgetSlot {
        BudgetSlot {
            until: current.until.max(self.expiry(pool)),
            ..current.clone()
        }
    }

    /// Makes this node next in turn for a slot. Returns `None` if some node is next already.
    pub fn queue(self, current: &BudgetSlot) -> Option<BudgetSlot> {
        if current.next.is_some() {
            return None;
        }
        Some(BudgetSlot {
            next: Some(self.node.into()),
            ..current.clone()
        })
    }

    fn new_slot(self, pool: &SlotPool) -> BudgetSlot {
        BudgetSlot {
            holder: self.node.into(),
            since: self.now,
            until: self.expiry(pool),
            next: None,
        }
    }

    /// When a slot that is taken now expires.
    fn expiry(self, pool: &SlotPool) -> Timestamp {
        let window = match pool {
            SlotPool::Nodes | SlotPool::Pods(_) => self.window,
            SlotPool::Moves(_) => MOVE_INTERVAL,
        };
        after(self.now, window.saturating_add(EVICTION_MARGIN))
    }
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.saturating_add(span).unwrap_or(Timestamp::MAX)
}
