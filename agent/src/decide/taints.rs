//! Which taints are Plimsoll's to set and clear, and the reason for each.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Action, Decisions, Note, Snapshot, eviction::Alarm};
use crate::{
    names::Taint,
    policy::{NodePolicy, Source},
    units::Moment,
};

/// A taint that was asked for this recently may still be on its way to the Node.
const IN_FLIGHT: Duration = Duration::from_secs(60);

/// A reason for a taint.
pub(super) struct Call {
    pub reason: String,
    pub source: Option<Source>,
    pub observe: bool,
}

impl Call {
    pub fn live(reason: impl Into<String>, source: Option<&Source>) -> Self {
        Self { reason: reason.into(), source: source.cloned(), observe: false }
    }

    pub fn of(alarm: &Alarm) -> Self {
        Self { observe: alarm.observe, ..Self::live(&alarm.figures, Some(&alarm.source)) }
    }
}

#[derive(Default)]
pub(crate) struct Taints {
    /// The reason for each taint, and apart from that for each that is only observed.
    raised: BTreeMap<(Taint, bool), String>,
    /// Those that Plimsoll has put on the Node, and when it last wanted them there.
    own: BTreeMap<Taint, Moment>,
    claimed: BTreeSet<Taint>,
}

impl Taints {
    /// Carries on from an earlier run that had set these.
    pub fn resuming(own: impl IntoIterator<Item = Taint>) -> Self {
        let own = own.into_iter().map(|taint| (taint, Moment::default())).collect();
        Self { own, ..Self::default() }
    }

    /// The taints of the rules that are live.
    pub fn governed_by(policy: &NodePolicy) -> impl Iterator<Item = Taint> + use<> {
        [
            (Taint::CpuPressure, policy.cpu_pressure.as_ref().map(|it| it.observe)),
            (Taint::MemoryPressure, policy.memory_pressure.as_ref().map(|it| it.observe)),
            (Taint::NumaPressure, policy.numa_pressure.as_ref().map(|it| it.observe)),
            (Taint::OfflineEvicting, policy.watermarks.as_ref().map(|it| it.observe)),
        ]
        .into_iter()
        .filter_map(|(taint, observe)| (observe == Some(false)).then_some(taint))
    }

    /// Those that may be cleared. The others bear Katalyst's and Volcano's names, and may be theirs.
    pub fn claimed(&self) -> &BTreeSet<Taint> {
        &self.claimed
    }

    pub fn own(&self) -> BTreeSet<Taint> {
        self.own.keys().copied().collect()
    }

    pub fn reasons(&self) -> BTreeMap<Taint, String> {
        let live = self.raised.iter().filter(|((_, observed), _)| !observed);
        live.map(|((taint, _), reason)| (*taint, reason.clone())).collect()
    }

    /// Call it once a cycle, before [`Self::settle`].
    pub(super) fn claim(&mut self, snapshot: &Snapshot, policy: &NodePolicy, all: bool) {
        let (present, now) = (&snapshot.node.taints, snapshot.now);
        self.own.retain(|taint, at| present.contains(taint) || now.since(*at) < IN_FLIGHT);
        let always = Taint::ALL.into_iter().filter(|taint| all || *taint == Taint::Load);
        let claimed = always.chain(Self::governed_by(policy)).chain(self.own()).collect();
        let before = std::mem::replace(&mut self.claimed, claimed);
        // One that is found on the Node is explained too, when it goes.
        for taint in self.claimed.difference(&before).filter(|taint| present.contains(taint)) {
            self.raised.insert((*taint, false), "it was there before".into());
            self.own.insert(*taint, now);
        }
    }

    /// Sets or clears one taint. Of several calls, the first gives the reason.
    pub(super) fn settle(
        &mut self,
        taint: Taint,
        calls: &[Call],
        now: Moment,
        out: &mut Decisions,
    ) {
        for observed in [false, true] {
            let taints = if observed { &mut out.observed_taints } else { &mut out.node.taints };
            let (key, call) = (taint.key(), calls.iter().find(|call| call.observe == observed));
            let Some(Call { reason, source, .. }) = call else {
                taints.remove(&taint);
                if self.raised.remove(&(taint, observed)).is_some() {
                    let note = Note::new(Action::Untaint, format!("{key} no longer applies"));
                    out.notes.push(Note { observed, ..note });
                }
                continue;
            };
            taints.insert(taint);
            self.own.extend((!observed).then_some((taint, now)));
            if self.raised.insert((taint, observed), reason.clone()).is_none() {
                let note = Note::new(Action::Taint, format!("{key}: {reason}"));
                out.notes.push(source.iter().fold(note, |note, source| note.by(source, observed)));
            }
        }
    }
}
