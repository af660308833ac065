//! Decides where and when the Enforcer sets the idle class (`cpu.idle`).
//!
//! An idle cgroup has almost no weight, and on most kernels any task that wakes preempts it. The
//! class helps only on the best-effort root, but the kernel refuses to change an idle cgroup's
//! weight, and kubelet writes the root's weight when it starts and then every minute. So the root
//! can be idle only where systemd clears the class before each of those writes. Elsewhere, the class
//! goes on each pod if the policy asks for that.

use std::{ffi::CStr, time::Duration};

use plimsoll_core::model::Moment;

/// Kubelet has systemd clear the idle class, and then writes the weight itself, which would fail on
/// an idle cgroup. So the class is set again only once [`WEIGHT_FILES`] have been quiet this long.
const QUIET_PERIOD: Duration = Duration::from_millis(250);
const WEIGHT_FILES: [&CStr; 3] = [c"cpu.weight", c"cpu.shares", c"cpu.idle"];

/// How long systemd gets to make the root idle. After that, systemd is assumed to be too old or
/// unreachable: it is asked again, and the pods get the class meanwhile.
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long, the root counts as one that cannot be idle, until it turns out to be.
const UNSUPPORTED_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the idle class goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum IdleLevel {
    /// On the best-effort root
    Root,
    /// On each best-effort pod
    Pod,
}

/// Whether the best-effort root should be in the idle class, and whether it is.
#[derive(Clone, Copy)]
pub(super) struct RootIdleState {
    pub(super) wanted: bool,
    pub(super) actual: bool,
}

/// What to do next about the idle class of the best-effort root.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RootIdleStep {
    /// The root is as it should be.
    Keep,
    /// The root should become idle, but not before this moment.
    WaitUntil(Moment),
    Set,
    Clear,
}

/// Tracks the attempts to put the best-effort root in the idle class.
pub(super) struct RootIdleClass {
    level: IdleLevel,
    /// The class must not be set before this moment.
    not_before: Moment,
    /// Since when the root has not been idle although it should be.
    pending_since: Option<Moment>,
    /// Whether the class has been pending for [`UNSUPPORTED_TIMEOUT`].
    seems_unsupported: bool,
}

impl RootIdleClass {
    pub(super) fn new(level: IdleLevel) -> Self {
        Self {
            level,
            not_before: Moment::default() + QUIET_PERIOD,
            pending_since: None,
            seems_unsupported: false,
        }
    }

    /// Whether the root can be idle, as far as is known.
    pub(super) fn is_supported(&self) -> bool {
        self.level == IdleLevel::Root && !self.seems_unsupported
    }

    /// Whether the root is idle or is expected to be soon, so that pods need no class of their own.
    pub(super) fn covers_pods(&self, now: Moment) -> bool {
        self.level == IdleLevel::Root && !self.has_been_pending_for(SYSTEMD_TIMEOUT, now)
    }

    /// Compares what the Governor wants with the root's present state.
    pub(super) fn next_step(&mut self, state: RootIdleState, now: Moment) -> RootIdleStep {
        let should_be_idle = state.wanted && self.level == IdleLevel::Root;
        let is_idle = state.actual;

        if should_be_idle && !is_idle {
            self.pending_since.get_or_insert(now);
        } else {
            self.pending_since = None;
        }
        self.seems_unsupported = self.has_been_pending_for(UNSUPPORTED_TIMEOUT, now);

        if should_be_idle == is_idle {
            RootIdleStep::Keep
        } else if is_idle {
            RootIdleStep::Clear
        } else if now < self.not_before {
            RootIdleStep::WaitUntil(self.not_before)
        } else {
            RootIdleStep::Set
        }
    }

    /// Records that one of the root's control files has been written.
    pub(super) fn on_file_written(&mut self, file_name: &CStr, now: Moment) {
        if WEIGHT_FILES.contains(&file_name) {
            self.not_before = now + QUIET_PERIOD;
        }
    }

    /// Records that systemd has been asked to set the class, so that it is not asked again at once.
    pub(super) fn on_systemd_asked(&mut self, now: Moment) {
        self.not_before = now + SYSTEMD_TIMEOUT + QUIET_PERIOD;
    }

    /// Records that the class is no longer wanted.
    pub(super) fn cancel_pending(&mut self) {
        self.pending_since = None;
    }

    fn has_been_pending_for(&self, timeout: Duration, now: Moment) -> bool {
        self.pending_since
            .is_some_and(|since| now.since(since) >= timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment(Duration::from_secs(100));

    /// Returns the next step for a root that the Governor wants idle, and that is not.
    fn step_towards_idle(root: &mut RootIdleClass, now: Moment) -> RootIdleStep {
        let state = RootIdleState {
            wanted: true,
            actual: false,
        };
        root.next_step(state, now)
    }

    #[test]
    fn the_class_is_set_only_once_kubelet_has_finished_writing_the_weight() {
        let mut root = RootIdleClass::new(IdleLevel::Root);
        let quiet_at = START + QUIET_PERIOD;

        root.on_file_written(c"cpu.weight", START);
        assert_eq!(
            step_towards_idle(&mut root, START),
            RootIdleStep::WaitUntil(quiet_at)
        );

        // A write of the quota does not prolong the wait.
        root.on_file_written(c"cpu.max", quiet_at);
        assert_eq!(step_towards_idle(&mut root, quiet_at), RootIdleStep::Set);
    }

    #[test]
    fn pods_get_the_class_if_systemd_does_not_make_the_root_idle_in_time() {
        let mut root = RootIdleClass::new(IdleLevel::Root);
        assert_eq!(step_towards_idle(&mut root, START), RootIdleStep::Set);

        root.on_systemd_asked(START);

        let soon = START + Duration::from_secs(1);
        let retry_at = START + SYSTEMD_TIMEOUT + QUIET_PERIOD;
        assert_eq!(
            step_towards_idle(&mut root, soon),
            RootIdleStep::WaitUntil(retry_at)
        );
        assert!(root.covers_pods(soon));
        assert!(!root.covers_pods(START + SYSTEMD_TIMEOUT));
    }
}
