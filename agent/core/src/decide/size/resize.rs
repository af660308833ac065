//! The sequence by which a Node's allocatable or batch resources change without failing a pod.
//!
//! Kubelet admits a pod by its own copy of the Node, and fails a pod that the scheduler placed by
//! another copy: a newer one after a rise, or an older one after a cut. So every change is made
//! under the load taint, which keeps the scheduler from placing pods meanwhile.
//!
//! Two state machines run side by side, because CPU can rise while memory is cut. [`CutState`]
//! says when a cut may be written, and [`WriteState`] waits for a change to show on the Node.

use std::time::Duration;

use crate::{
    decide::input::CYCLE,
    model::{Moment, Node, Taint},
};

/// How long binds from before the taint get to land. It is a little under a cycle, so that a late
/// timer does not cost a second cycle.
const BIND_DRAIN_TIME: Duration = CYCLE.saturating_sub(Duration::from_secs(1));
/// How long after a cut kubelet and the scheduler may still disagree.
const CUT_PROPAGATION_TIME: Duration = BIND_DRAIN_TIME.saturating_add(CYCLE);
/// The longest that a change which does not show, as when admission is down, keeps the taint.
const TAINT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a write is retried. It ends before the taint does, so that the last try is covered.
const WRITE_TIMEOUT: Duration = TAINT_TIMEOUT.saturating_sub(CYCLE.saturating_mul(2));
/// The pause after a write times out. An earlier retry could land after the taint has gone.
const BACKOFF: Duration = Duration::from_secs(120);

/// The progress of a cut.
///
/// | the cut is | the Node | next state |
/// | --- | --- | --- |
/// | wanted | lacks the taint, or is paused and so cannot get it | `AwaitingTaint` |
/// | wanted | has only just been tainted | `DrainingBinds` |
/// | wanted | has had the taint for [`BIND_DRAIN_TIME`] | `Written` |
/// | not wanted | any | `Idle`; from `Written`, only after [`CUT_PROPAGATION_TIME`] |
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum CutState {
    #[default]
    Idle,
    AwaitingTaint,
    /// The scheduler may still bind pods that it placed before it saw the taint.
    DrainingBinds,
    /// The smaller size has been handed to the Node's writer.
    Written {
        at: Moment,
    },
}

impl CutState {
    /// Whether a cut is wanted, but must not be written yet.
    pub(super) fn is_waiting(self) -> bool {
        matches!(self, Self::AwaitingTaint | Self::DrainingBinds)
    }
}

/// The progress of a change from the agent's request to the Node's status.
///
/// | state | observation | next state |
/// | --- | --- | --- |
/// | `Idle`, `BackingOff` | `Unwritten` | `Pending` |
/// | `Pending` | `Unwritten` for [`WRITE_TIMEOUT`] | `BackingOff` |
/// | `Pending` | `Shown` | `Idle` |
/// | `BackingOff` | any other, once [`BACKOFF`] has passed | `Idle` |
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum WriteState {
    #[default]
    Idle,
    Pending {
        since: Moment,
    },
    BackingOff {
        since: Moment,
    },
}

/// How far the wanted value has come, as the watched Node shows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WriteProgress {
    /// The agent has yet to get the value onto the Node.
    Unwritten,
    /// The value is in the Node's annotations, and admission has yet to copy it to the status.
    AwaitingAdmission,
    /// The status has the value, or no change is wanted.
    Shown,
}

/// The state of resizing one kind of a Node's resources. Advance it once a cycle.
#[derive(Default)]
pub(super) struct Resize {
    /// Since when the Node has had the load taint, whatever it was set for.
    tainted_since: Option<Moment>,
    cut: CutState,
    write: WriteState,
}

impl Resize {
    /// Records whether the Node has the load taint. Call it first in each cycle.
    pub(super) fn observe_taint(&mut self, node: &Node, now: Moment) {
        if node.taints.contains(&Taint::Load) {
            self.tainted_since.get_or_insert(now);
        } else {
            self.tainted_since = None;
        }
    }

    /// Advances the cut's state machine, and returns its new state.
    pub(super) fn advance_cut(&mut self, wants_cut: bool, node: &Node, now: Moment) -> CutState {
        self.cut = if wants_cut {
            match self.tainted_since {
                _ if node.is_paused() => CutState::AwaitingTaint,
                None => CutState::AwaitingTaint,
                Some(since) if now.since(since) < BIND_DRAIN_TIME => CutState::DrainingBinds,
                Some(_) => CutState::Written { at: now },
            }
        } else {
            match self.cut {
                CutState::Written { at } if now.since(at) < CUT_PROPAGATION_TIME => self.cut,
                CutState::Written { .. }
                | CutState::Idle
                | CutState::AwaitingTaint
                | CutState::DrainingBinds => CutState::Idle,
            }
        };
        self.cut
    }

    /// Advances the write's state machine.
    pub(super) fn advance_write(&mut self, progress: WriteProgress, now: Moment) {
        self.write = match (self.write, progress) {
            (WriteState::Idle | WriteState::BackingOff { .. }, WriteProgress::Unwritten) => {
                WriteState::Pending { since: now }
            }
            (WriteState::Pending { since }, WriteProgress::Unwritten)
                if now.since(since) >= WRITE_TIMEOUT =>
            {
                WriteState::BackingOff { since: now }
            }
            (WriteState::Pending { .. }, WriteProgress::Shown) => WriteState::Idle,
            (WriteState::BackingOff { since }, _) if now.since(since) >= BACKOFF => {
                WriteState::Idle
            }
            (unchanged, _) => unchanged,
        };
    }

    /// Whether a cut was still waiting for the taint or for binds when it was last advanced.
    pub(super) fn cut_is_waiting(&self) -> bool {
        self.cut.is_waiting()
    }

    /// Whether a write has timed out so recently that no new change should be asked for.
    pub(super) fn is_backing_off(&self, now: Moment) -> bool {
        matches!(self.write, WriteState::BackingOff { since } if now.since(since) < BACKOFF)
    }

    /// Whether a change is on its way to the Node, so that the Node needs the load taint.
    pub(super) fn write_is_in_flight(&self, now: Moment) -> bool {
        match self.write {
            WriteState::Idle => false,
            WriteState::Pending { since } => now.since(since) < TAINT_TIMEOUT,
            // The cycle that gives up still makes its own try.
            WriteState::BackingOff { since } => since == now,
        }
    }
}

/// Why a Node's resources stay as they are although another value is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delay {
    Paused,
    BindsInFlight,
    Backoff,
}

impl Delay {
    /// The name of the step in a derivation that this delay is responsible for.
    pub(super) fn step_name(self) -> &'static str {
        match self {
            Self::Paused => "pause",
            Self::BindsInFlight => "wait for binds in flight",
            Self::Backoff => "wait after failed writes",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn tainted_node() -> Node {
        Node {
            taints: [Taint::Load].into(),
            ..Node::default()
        }
    }

    fn cycle(resize: &mut Resize, wants_cut: bool, node: &Node, now: Moment) -> CutState {
        resize.observe_taint(node, now);
        resize.advance_cut(wants_cut, node, now)
    }

    #[test]
    fn a_cut_waits_for_the_taint_and_for_binds_and_then_outlasts_its_write() {
        let mut resize = Resize::default();
        let tainted = tainted_node();

        let states = [
            cycle(&mut resize, true, &Node::default(), at(0)),
            cycle(&mut resize, true, &tainted, at(5)),
            cycle(&mut resize, true, &tainted, at(10)),
            cycle(&mut resize, false, &tainted, at(15)),
            cycle(&mut resize, false, &tainted, at(20)),
        ];

        let written = CutState::Written { at: at(10) };
        let expected = [
            CutState::AwaitingTaint,
            CutState::DrainingBinds,
            written,
            written,
            CutState::Idle,
        ];
        assert_eq!(states, expected);
    }

    #[test]
    fn a_taint_that_was_lifted_in_between_drains_the_binds_again() {
        let mut resize = Resize::default();
        cycle(&mut resize, true, &tainted_node(), at(0));
        cycle(&mut resize, true, &Node::default(), at(5));

        let state = cycle(&mut resize, true, &tainted_node(), at(10));

        assert_eq!(state, CutState::DrainingBinds);
    }

    #[test]
    fn a_write_that_keeps_failing_is_tainted_through_its_last_try_and_then_backs_off() {
        let mut resize = Resize::default();

        for seconds in [0, 5, 10, 15, 20] {
            assert!(!resize.is_backing_off(at(seconds)));
            resize.advance_write(WriteProgress::Unwritten, at(seconds));
            assert!(resize.write_is_in_flight(at(seconds)));
        }

        resize.advance_write(WriteProgress::Shown, at(25));
        assert!(!resize.write_is_in_flight(at(25)));
        assert!(resize.is_backing_off(at(135)));
        assert!(!resize.is_backing_off(at(140)));
    }

    #[test]
    fn a_change_that_admission_never_publishes_keeps_the_taint_only_until_the_timeout() {
        let mut resize = Resize::default();
        resize.advance_write(WriteProgress::Unwritten, at(0));

        resize.advance_write(WriteProgress::AwaitingAdmission, at(25));
        assert!(resize.write_is_in_flight(at(25)));

        resize.advance_write(WriteProgress::AwaitingAdmission, at(30));
        assert!(!resize.write_is_in_flight(at(30)));
    }
}
