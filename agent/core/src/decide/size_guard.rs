//! The agent's part in the size guard, the admission policy that keeps a Node amplified while the
//! webhook is down.
//!
//! The guard refuses kubelet's status reports, since they carry the real size. A rebooted node
//! could then never become Ready. So once kubelet has admitted its pods again, the agent lets one
//! report through, and writes the amplified size back.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Node, NodeHealth, NodeSize, Resources, names};

/// How long a report may pass. Kubelet sends one every 10 s.
pub const REPORT_WINDOW: SignedDuration = SignedDuration::from_secs(15);
/// A report is stored at least every five minutes, unless something refuses it.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(6);

/// The agent's Node as last watched.
#[derive(Clone, Debug, PartialEq)]
pub struct GuardedNode {
    pub node: Node,
    pub health: NodeHealth,
    /// What the pods that are bound to the node request.
    pub requests: Resources,
}

/// What the agent does next for the guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuardStep {
    Nothing,
    /// Add or remove the mark of a Node whose pods do not fit its real size.
    MarkOverfull(bool),
    /// Find out whether the guard refuses kubelet's reports.
    CheckReports,
    /// The same, and if it does, let one through.
    LetReportThrough,
    /// Write the size back after a report, and close the window.
    Restore {
        status: NodeSize,
        real: NodeSize,
    },
    CloseWindow,
}

impl GuardedNode {
    /// `boot_id` is the running kernel's.
    pub fn next_step(&self, boot_id: Option<&str>, now: Timestamp) -> GuardStep {
        let rebooted = match (&self.health.boot_id, boot_id) {
            (Some(stored), Some(running)) => stored != running,
            _ => false,
        };
        let needs_report = rebooted || !self.health.ready;

        if let Some(deadline) = self.node.annotations.get(names::REPORT_UNTIL) {
            let is_open = deadline.parse().is_ok_and(|deadline: Timestamp| {
                (SignedDuration::ZERO..=REPORT_WINDOW).contains(&deadline.duration_since(now))
            });
            return match self.restoration() {
                Some(restore) => restore,
                None if is_open && needs_report => GuardStep::Nothing,
                None => GuardStep::CloseWindow,
            };
        }

        let is_marked = self.node.annotations.contains_key(names::OVERFULL);
        if self.is_overfull() != is_marked {
            return GuardStep::MarkOverfull(!is_marked);
        }

        let is_amplified = !self
            .node
            .status
            .allocatable
            .fits_within(self.node.real.allocatable);
        let is_guarded = is_amplified && (is_marked || self.node.computed_for.is_some());
        let last_heartbeat = self.health.last_heartbeat;
        let is_stale = last_heartbeat.is_some_and(|at| now.duration_since(at) > STALE_AFTER);
        if is_guarded && needs_report {
            GuardStep::LetReportThrough
        } else if is_guarded && is_stale {
            GuardStep::CheckReports
        } else {
            GuardStep::Nothing
        }
    }

    /// Whether amplification, Plimsoll's or Katalyst's, is all that makes the pods fit.
    fn is_overfull(&self) -> bool {
        self.node.amplified.is_some() && !self.requests.fits_within(self.node.real.allocatable)
    }

    /// Absent while the status still has the amplified size.
    fn restoration(&self) -> Option<GuardStep> {
        let Node {
            status,
            real,
            amplified,
            ..
        } = self.node;
        let amplified = amplified?;
        if amplified.allocatable.fits_within(status.allocatable) {
            return None;
        }

        // A figure below the known real one can only be kubelet's, so the machine has shrunk.
        let real = NodeSize {
            capacity: real.capacity.min(status.capacity),
            allocatable: real.allocatable.min(status.allocatable),
        };
        Some(GuardStep::Restore {
            status: amplified,
            real,
        })
    }
}

/// Whether two renewals of kubelet's Lease came from one process, which has then had time to admit
/// its pods. Kubelet renews when it starts, and then after each quarter of the Lease's duration.
pub fn is_steady_renewal(previous: Timestamp, latest: Timestamp, lease: SignedDuration) -> bool {
    (lease / 4..=lease / 3).contains(&latest.duration_since(previous))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bytes, Millicores};

    const BOOT: Option<&str> = Some("first");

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
    fn amplified() -> GuardedNode {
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
            boot_id: BOOT.map(Into::into),
        };
        GuardedNode {
            node,
            health,
            requests: cores(2).allocatable,
        }
    }

    #[test]
    fn the_mark_follows_the_requests_whoever_amplified_the_node() {
        let mut seen = amplified();
        seen.node.computed_for = None;
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::Nothing);

        seen.requests = cores(5).allocatable;
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::MarkOverfull(true));

        seen.node
            .annotations
            .insert(names::OVERFULL.into(), "true".into());
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::Nothing);

        seen.node.amplified = None;
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::MarkOverfull(false));
    }

    #[test]
    fn a_report_is_let_through_only_after_a_reboot_or_to_become_ready() {
        let mut seen = amplified();
        assert_eq!(seen.next_step(BOOT, at(300)), GuardStep::Nothing);
        assert_eq!(seen.next_step(BOOT, at(400)), GuardStep::CheckReports);
        assert_eq!(
            seen.next_step(Some("second"), at(1)),
            GuardStep::LetReportThrough
        );

        seen.health.ready = false;
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::LetReportThrough);

        seen.node.status = cores(4);
        assert_eq!(seen.next_step(BOOT, at(1)), GuardStep::Nothing);
    }

    #[test]
    fn a_window_closes_when_it_expires_or_is_used() {
        let mut seen = amplified();
        seen.health.ready = false;
        seen.node
            .annotations
            .insert(names::REPORT_UNTIL.into(), at(100).to_string());
        assert_eq!(seen.next_step(BOOT, at(90)), GuardStep::Nothing);
        assert_eq!(seen.next_step(BOOT, at(101)), GuardStep::CloseWindow);
        // A clock that is set back does not keep it open.
        assert_eq!(seen.next_step(BOOT, at(10)), GuardStep::CloseWindow);

        for (reported, real) in [(4, 4), (3, 3), (6, 4)] {
            seen.node.status = cores(reported);
            let restore = GuardStep::Restore {
                status: cores(8),
                real: cores(real),
            };
            assert_eq!(seen.next_step(BOOT, at(90)), restore);
        }
    }

    #[test]
    fn the_first_renewal_of_a_new_kubelet_is_not_steady() {
        let lease = SignedDuration::from_secs(40);
        for (gap, steady) in [(0, false), (4, false), (10, true), (11, true), (60, false)] {
            assert_eq!(is_steady_renewal(at(0), at(gap), lease), steady, "{gap}");
        }
    }
}
