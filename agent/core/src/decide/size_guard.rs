//! The agent's part in the size guard, the admission policy that keeps a Node amplified while the
//! webhook is down.
//!
//! An amplified Node shows more allocatable than its *real* size. Kubelet's status reports carry
//! the real size, so the guard refuses them while nothing amplifies them. A rebooted node could
//! then never become Ready. So once kubelet has admitted its pods again, the agent opens a short
//! *window* that lets one report through, and writes the amplified size back.
//!
//! The agent also annotates its Node as *overfull* while the pods request more than the real size.
//! The guard then protects that Node whoever amplified it.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Node, NodeHealth, NodeSize, Resources, names};

/// How long the window for a report stays open. Kubelet sends one every 10 s.
pub const REPORT_WINDOW: SignedDuration = SignedDuration::from_secs(15);
/// A report is stored at least every five minutes, unless something refuses it.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(6);

/// The agent's own Node, as the watch last delivered it.
#[derive(Clone, Debug, PartialEq)]
pub struct GuardedNode {
    pub node: Node,
    pub health: NodeHealth,
    /// The requests of the pods that are bound to the node.
    pub requests: Resources,
}

/// What the agent should do next for the size guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeGuardAction {
    Nothing,
    /// Add the annotation of a Node whose pods do not fit its real size.
    MarkOverfull,
    /// Remove that annotation.
    UnmarkOverfull,
    /// Find out whether the guard refuses kubelet's reports.
    CheckReports,
    /// Find out whether the guard refuses kubelet's reports, and if it does, open the window.
    LetReportThrough,
    /// Write the size back after a report, and close the window.
    Restore {
        /// The amplified size, for the Node's status.
        status: NodeSize,
        /// The real size to record.
        real: NodeSize,
    },
    CloseWindow,
}

impl GuardedNode {
    /// Decides what to do at `now`. `boot_id` is that of the running kernel.
    pub fn next_action(&self, boot_id: Option<&str>, now: Timestamp) -> SizeGuardAction {
        let needs_report = self.has_rebooted(boot_id) || !self.health.ready;

        // A window that has been opened is seen through before anything else.
        if let Some(deadline) = self.node.annotations.get(names::REPORT_UNTIL) {
            return match self.restoration() {
                Some(restore) => restore,
                None if needs_report && is_window_open(deadline, now) => SizeGuardAction::Nothing,
                None => SizeGuardAction::CloseWindow,
            };
        }

        if self.is_overfull() && !self.is_marked_overfull() {
            return SizeGuardAction::MarkOverfull;
        }
        if !self.is_overfull() && self.is_marked_overfull() {
            return SizeGuardAction::UnmarkOverfull;
        }

        if !self.is_guarded() {
            SizeGuardAction::Nothing
        } else if needs_report {
            SizeGuardAction::LetReportThrough
        } else if self.status_is_stale(now) {
            SizeGuardAction::CheckReports
        } else {
            SizeGuardAction::Nothing
        }
    }

    /// Whether the stored status is from before the running kernel was booted.
    fn has_rebooted(&self, boot_id: Option<&str>) -> bool {
        match (&self.health.boot_id, boot_id) {
            (Some(stored), Some(running)) => stored != running,
            _ => false,
        }
    }

    fn status_is_stale(&self, now: Timestamp) -> bool {
        self.health
            .last_heartbeat
            .is_some_and(|heartbeat| now.duration_since(heartbeat) > STALE_AFTER)
    }

    /// Whether amplification, Plimsoll's or Katalyst's, is all that makes the pods fit.
    fn is_overfull(&self) -> bool {
        self.node.amplified.is_some() && !self.requests.fits_within(self.node.real.allocatable)
    }

    fn is_marked_overfull(&self) -> bool {
        self.node.annotations.contains_key(names::OVERFULL)
    }

    /// Whether the guard would refuse a report of the real size.
    fn is_guarded(&self) -> bool {
        let node = &self.node;
        let is_amplified = !node.status.allocatable.fits_within(node.real.allocatable);
        let is_amplified_by_plimsoll = node.computed_for.is_some();
        is_amplified && (is_amplified_by_plimsoll || self.is_marked_overfull())
    }

    /// Returns the write that restores the amplified size, or `None` while the status still has it.
    fn restoration(&self) -> Option<SizeGuardAction> {
        let node = &self.node;
        let amplified = node.amplified?;
        if amplified.allocatable.fits_within(node.status.allocatable) {
            return None;
        }

        // A value below the known real one can only be kubelet's, so the machine has shrunk.
        let real = NodeSize {
            capacity: node.real.capacity.min(node.status.capacity),
            allocatable: node.real.allocatable.min(node.status.allocatable),
        };
        Some(SizeGuardAction::Restore {
            status: amplified,
            real,
        })
    }
}

/// Whether the window with this annotated deadline is open. A deadline that is more than one window
/// away does not count, so that a clock that is set back cannot keep the window open.
fn is_window_open(deadline: &str, now: Timestamp) -> bool {
    let Ok(deadline) = deadline.parse::<Timestamp>() else {
        return false;
    };
    let time_left = deadline.duration_since(now);
    (SignedDuration::ZERO..=REPORT_WINDOW).contains(&time_left)
}

/// Whether two renewals of kubelet's Lease came from one process, which has then had time to admit
/// its pods. Kubelet renews when it starts, and then after each quarter of the Lease's duration.
pub fn is_steady_renewal(previous: Timestamp, latest: Timestamp, lease: SignedDuration) -> bool {
    let gap = latest.duration_since(previous);
    (lease / 4..=lease / 3).contains(&gap)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bytes, Millicores};

    const SAME_BOOT: Option<&str> = Some("first");
    const NEXT_BOOT: Option<&str> = Some("second");

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn cores(count: u64) -> NodeSize {
        let resources = Resources {
            cpu: Millicores(1000 * count),
            memory: Bytes(1 << 30),
        };
        NodeSize {
            capacity: resources,
            allocatable: resources,
        }
    }

    /// A Ready node of 4 cores that Plimsoll has amplified to 8, with pods that request 2.
    fn amplified_node() -> GuardedNode {
        let node = Node {
            real: cores(4),
            status: cores(8),
            amplified: Some(cores(8)),
            computed_for: Some(cores(4).allocatable),
            ..Node::default()
        };
        let health = NodeHealth {
            ready: true,
            last_heartbeat: Some(at(0)),
            boot_id: SAME_BOOT.map(Into::into),
        };
        GuardedNode {
            node,
            health,
            requests: cores(2).allocatable,
        }
    }

    /// The next action on a node that has not rebooted, this many seconds after its last heartbeat.
    fn action_at(guarded: &GuardedNode, seconds: i64) -> SizeGuardAction {
        guarded.next_action(SAME_BOOT, at(seconds))
    }

    #[test]
    fn the_overfull_annotation_follows_the_requests_whoever_amplified_the_node() {
        let mut guarded = amplified_node();
        guarded.node.computed_for = None;
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::Nothing);

        guarded.requests = cores(5).allocatable;
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::MarkOverfull);

        let annotations = &mut guarded.node.annotations;
        annotations.insert(names::OVERFULL.into(), "true".into());
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::Nothing);

        guarded.node.amplified = None;
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::UnmarkOverfull);
    }

    #[test]
    fn a_report_is_let_through_only_after_a_reboot_or_to_become_ready() {
        let mut guarded = amplified_node();
        assert_eq!(action_at(&guarded, 300), SizeGuardAction::Nothing);
        assert_eq!(action_at(&guarded, 400), SizeGuardAction::CheckReports);

        let after_reboot = guarded.next_action(NEXT_BOOT, at(1));
        assert_eq!(after_reboot, SizeGuardAction::LetReportThrough);

        guarded.health.ready = false;
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::LetReportThrough);

        guarded.node.status = cores(4);
        assert_eq!(action_at(&guarded, 1), SizeGuardAction::Nothing);
    }

    #[test]
    fn a_window_closes_when_it_expires_or_is_used() {
        let mut guarded = amplified_node();
        guarded.health.ready = false;
        let annotations = &mut guarded.node.annotations;
        annotations.insert(names::REPORT_UNTIL.into(), at(100).to_string());

        assert_eq!(action_at(&guarded, 90), SizeGuardAction::Nothing);
        assert_eq!(action_at(&guarded, 101), SizeGuardAction::CloseWindow);
        // A clock that is set back does not keep the window open.
        assert_eq!(action_at(&guarded, 10), SizeGuardAction::CloseWindow);

        for (reported_cores, real_cores) in [(4, 4), (3, 3), (6, 4)] {
            guarded.node.status = cores(reported_cores);

            let restore = SizeGuardAction::Restore {
                status: cores(8),
                real: cores(real_cores),
            };
            assert_eq!(action_at(&guarded, 90), restore);
        }
    }

    #[test]
    fn the_first_renewal_of_a_new_kubelet_is_not_steady() {
        let lease = SignedDuration::from_secs(40);

        for gap in [10, 11] {
            assert!(is_steady_renewal(at(0), at(gap), lease), "{gap}");
        }
        for gap in [0, 4, 60] {
            assert!(!is_steady_renewal(at(0), at(gap), lease), "{gap}");
        }
    }
}
