//! Tracks which taints the agent wants on the Node, why, and which ones it may clear.
//!
//! Four of the taints' keys are Katalyst's and Volcano's too, so a taint on the Node is not always
//! Plimsoll's. The agent clears only those that it has *claimed*: those that it set itself, and those
//! that a rule in force has a use for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use super::{
    input::Snapshot,
    reason::{Event, EventReason, PressureReason, ResizeReason, Severity},
};
use crate::{
    model::{Moment, Taint},
    policy::Source,
};

/// A taint that was wanted this recently may still be on its way to the Node.
const WRITE_DELAY: Duration = Duration::from_secs(60);

/// Why the Node should have a taint.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum TaintReason {
    /// The taint was on the Node when the agent claimed it.
    AlreadyPresent,
    Resize(ResizeReason),
    Pressure(PressureReason),
}

impl fmt::Display for TaintReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AlreadyPresent => f.write_str("it was there before"),
            Self::Resize(reason) => reason.fmt(f),
            Self::Pressure(reason) => reason.fmt(f),
        }
    }
}

/// One rule's request for a taint. It lasts for one cycle.
#[derive(Clone)]
pub(super) struct TaintRequest {
    pub(super) taint: Taint,
    pub(super) reason: TaintReason,
    pub(super) source: Option<Source>,
    /// The rule only observes, so the taint is reported but not set.
    pub(super) observe: bool,
}

impl TaintRequest {
    /// Real pressure is a warning. A taint that only steers pods, or lasts for the seconds of a
    /// resize, is routine.
    fn severity(&self) -> Severity {
        let is_brief = matches!(&self.reason, TaintReason::Resize(reason) if reason.is_brief());
        if is_brief || self.taint == Taint::Busy {
            Severity::Routine
        } else if !self.taint.is_for_pressure() || self.observe {
            Severity::Normal
        } else {
            Severity::Warning
        }
    }

    /// A request for the load taint while the node's size changes.
    pub(super) fn load(reason: ResizeReason, source: Option<&Source>) -> Self {
        Self {
            taint: Taint::Load,
            reason: TaintReason::Resize(reason),
            source: source.cloned(),
            observe: false,
        }
    }
}

/// The agent's account of a Node's taints.
#[derive(Default)]
pub(super) struct Taints {
    /// The request behind each taint that is wanted on the Node.
    wanted: BTreeMap<Taint, TaintRequest>,
    /// The request behind each taint that an observing rule would set.
    observed: BTreeMap<Taint, TaintRequest>,
    /// The taints that this agent has set or adopted, and when it last wanted each there.
    own: BTreeMap<Taint, Moment>,
    claimed: BTreeSet<Taint>,
}

impl Taints {
    /// Carries on from an earlier run that had set these taints.
    pub(super) fn resuming(own: impl IntoIterator<Item = Taint>) -> Self {
        let long_ago = Moment::default();
        Self {
            own: own.into_iter().map(|taint| (taint, long_ago)).collect(),
            ..Self::default()
        }
    }

    /// The taints that the agent may clear.
    pub(super) fn claimed(&self) -> &BTreeSet<Taint> {
        &self.claimed
    }

    /// The taints that this agent has set or adopted.
    pub(super) fn own(&self) -> BTreeSet<Taint> {
        self.own.keys().copied().collect()
    }

    /// The taints that the Node should have.
    pub(super) fn wanted(&self) -> BTreeSet<Taint> {
        self.wanted.keys().copied().collect()
    }

    /// The taints that observing rules would set.
    pub(super) fn observed(&self) -> BTreeSet<Taint> {
        self.observed.keys().copied().collect()
    }

    /// The reason for each wanted taint, in words.
    pub(super) fn reasons(&self) -> BTreeMap<Taint, String> {
        self.wanted
            .iter()
            .map(|(taint, request)| (*taint, request.reason.to_string()))
            .collect()
    }

    /// Updates the set of claimed taints. Call it once a cycle, before [`Self::reconcile`], with the
    /// taints that the rules in force have a use for.
    pub(super) fn claim(&mut self, snapshot: &Snapshot, in_use: impl Iterator<Item = Taint>) {
        let present = &snapshot.node.taints;
        let now = snapshot.now;

        self.own.retain(|taint, wanted_at| {
            present.contains(taint) || now.since(*wanted_at) < WRITE_DELAY
        });

        // No other project uses the keys of the load taint and the busy taint.
        let mut claimed = self.own();
        claimed.extend(in_use);
        claimed.extend([Taint::Load, Taint::Busy]);

        // A newly claimed taint that the Node has is adopted, so that its removal gets an Event too.
        for &taint in claimed.difference(&self.claimed) {
            if present.contains(&taint) {
                let request = TaintRequest {
                    taint,
                    reason: TaintReason::AlreadyPresent,
                    source: None,
                    observe: false,
                };
                self.wanted.insert(taint, request);
                self.own.insert(taint, now);
            }
        }
        self.claimed = claimed;
    }

    /// Sets or clears one taint by this cycle's requests. Of several, the first gives the reason.
    pub(super) fn reconcile(
        &mut self,
        taint: Taint,
        requests: &[TaintRequest],
        now: Moment,
        events: &mut Vec<Event>,
    ) {
        let for_taint = || requests.iter().filter(|request| request.taint == taint);

        let enforcing = for_taint().find(|request| !request.observe);
        if enforcing.is_some() {
            self.own.insert(taint, now);
        }
        if let Some(event) = update(&mut self.wanted, taint, enforcing) {
            events.push(event);
        }

        let observing = for_taint().find(|request| request.observe);
        if let Some(event) = update(&mut self.observed, taint, observing) {
            events.push(event);
        }
    }
}

/// Stores or removes the request for one taint, and returns an Event if that is a change to report.
fn update(
    current: &mut BTreeMap<Taint, TaintRequest>,
    taint: Taint,
    request: Option<&TaintRequest>,
) -> Option<Event> {
    let key = taint.key();

    let Some(request) = request else {
        let ended = current.remove(&taint)?;
        let event = Event::new(EventReason::Untaint, format!("{key} no longer applies"));
        let severity = match ended.severity() {
            Severity::Routine => Severity::Routine,
            Severity::Normal | Severity::Warning => Severity::Normal,
        };
        return Some(event.with_observed(ended.observe).with_severity(severity));
    };

    // A taint is explained again when it gets its first real reason, or another policy takes it over.
    if let Some(previous) = current.insert(taint, request.clone()) {
        let was_adopted = previous.reason == TaintReason::AlreadyPresent;
        let has_new_source = request.source.is_some() && request.source != previous.source;
        if !was_adopted && !has_new_source {
            return None;
        }
    }

    let event = Event::new(EventReason::Taint, format!("{key}: {}", request.reason))
        .with_severity(request.severity());
    Some(match &request.source {
        Some(source) => event.with_source(source).with_observed(request.observe),
        None => event,
    })
}
