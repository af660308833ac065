//! Alerts: the ring buffer records with which the eBPF programs wake the agent at once.

use bytemuck::{Pod, Zeroable};

use crate::{Crossing, Direction, RuntimeSample};

/// The reason for an [`Alert`].
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertKind {
    /// The CPU demand of online pods rose above the [`Band`](crate::Band).
    DemandRose,
    /// The CPU demand of online pods fell below the band.
    DemandFell,
    /// A task stalled in memory reclaim.
    Reclaim,
    /// The OOM killer killed a process.
    OomKill,
    /// A cgroup was created in the best-effort QoS class.
    NewBestEffortCgroup,
}

/// A record that wakes the agent at once.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Alert {
    /// An [`AlertKind`], stored as a number because any bytes must make a valid record.
    kind: u64,
    /// The start of the [`Crossing`] for an alert about demand, and otherwise zero.
    from: RuntimeSample,
    /// The end of that crossing.
    to: RuntimeSample,
}

impl Alert {
    #[inline(always)]
    pub fn new(kind: AlertKind) -> Self {
        Self {
            kind: kind as u64,
            ..Self::default()
        }
    }

    pub fn is(&self, kind: AlertKind) -> bool {
        self.kind == kind as u64
    }

    /// Returns the crossing that this alert reports, or `None` if the alert is not about demand.
    pub fn crossing(&self) -> Option<Crossing> {
        let direction = if self.is(AlertKind::DemandRose) {
            Direction::Rose
        } else if self.is(AlertKind::DemandFell) {
            Direction::Fell
        } else {
            return None;
        };

        Some(Crossing {
            direction,
            from: self.from,
            to: self.to,
        })
    }
}

impl From<Crossing> for Alert {
    #[inline(always)]
    fn from(crossing: Crossing) -> Self {
        let kind = match crossing.direction {
            Direction::Rose => AlertKind::DemandRose,
            Direction::Fell => AlertKind::DemandFell,
        };

        Self {
            kind: kind as u64,
            from: crossing.from,
            to: crossing.to,
        }
    }
}
