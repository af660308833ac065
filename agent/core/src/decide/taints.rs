//! Which taints are Plimsoll's to set and clear, and the reason for each.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    input::Snapshot,
    reason::{Action, Note},
};
use crate::{
    model::{Moment, Taint},
    policy::Source,
};

/// A taint that was asked for this recently may still be on its way to the Node.
const IN_FLIGHT: Duration = Duration::from_secs(60);
const FOUND: &str = "it was there before";

/// A reason for a taint.
pub(super) struct Call {
    pub taint: Taint,
    pub reason: String,
    pub source: Option<Source>,
    pub observe: bool,
}

impl Call {
    /// For the load taint.
    pub(crate) fn hold(reason: impl Into<String>, source: Option<&Source>) -> Self {
        Self {
            taint: Taint::Load,
            reason: reason.into(),
            source: source.cloned(),
            observe: false,
        }
    }
}

#[derive(Default)]
pub struct Taints {
    /// The reason and the policy for each taint, and apart from that for each that is only observed.
    raised: BTreeMap<(Taint, bool), (String, Option<Source>)>,
    /// Those that Plimsoll has put on the Node, and when it last wanted them there.
    own: BTreeMap<Taint, Moment>,
    claimed: BTreeSet<Taint>,
}

impl Taints {
    /// Carries on from an earlier run that had set these.
    pub fn resuming(own: impl IntoIterator<Item = Taint>) -> Self {
        let own = own
            .into_iter()
            .map(|taint| (taint, Moment::default()))
            .collect();
        Self {
            own,
            ..Self::default()
        }
    }

    /// Those that may be cleared. The others bear Katalyst's and Volcano's names, and may be theirs.
    pub fn claimed(&self) -> &BTreeSet<Taint> {
        &self.claimed
    }

    pub fn own(&self) -> BTreeSet<Taint> {
        self.own.keys().copied().collect()
    }

    /// Those that are wanted on the Node, or those that are only `observed`.
    pub fn raised(&self, observed: bool) -> BTreeSet<Taint> {
        self.raised
            .keys()
            .filter(|each| each.1 == observed)
            .map(|each| each.0)
            .collect()
    }

    pub fn reasons(&self) -> BTreeMap<Taint, String> {
        let live = self.raised.iter().filter(|((_, observed), _)| !observed);
        live.map(|((taint, _), (reason, _))| (*taint, reason.clone()))
            .collect()
    }

    /// Call it once a cycle, before [`Self::settle`], with the taints that policy has a use for.
    pub(super) fn claim(&mut self, snapshot: &Snapshot, governed: impl Iterator<Item = Taint>) {
        let (present, now) = (&snapshot.node.taints, snapshot.now);
        self.own
            .retain(|taint, at| present.contains(taint) || now.since(*at) < IN_FLIGHT);
        let claimed = governed
            .chain([Taint::Load, Taint::Busy])
            .chain(self.own())
            .collect();
        let before = std::mem::replace(&mut self.claimed, claimed);
        // One that is found on the Node is explained too, when it goes.
        for taint in self
            .claimed
            .difference(&before)
            .filter(|taint| present.contains(taint))
        {
            self.raised.insert((*taint, false), (FOUND.into(), None));
            self.own.insert(*taint, now);
        }
    }

    /// Sets or clears one taint. Of several calls, the first gives the reason.
    pub(super) fn settle(
        &mut self,
        taint: Taint,
        calls: &[Call],
        now: Moment,
        notes: &mut Vec<Note>,
    ) {
        for (key, observed) in [(taint.key(), false), (taint.key(), true)] {
            let call = calls
                .iter()
                .find(|call| call.taint == taint && call.observe == observed);
            let Some(Call { reason, source, .. }) = call else {
                if self.raised.remove(&(taint, observed)).is_some() {
                    let note = Note::new(Action::Untaint, format!("{key} no longer applies"));
                    notes.push(Note { observed, ..note });
                }
                continue;
            };
            self.own.extend((!observed).then_some((taint, now)));
            let before = self
                .raised
                .insert((taint, observed), (reason.clone(), source.clone()));
            // It is explained again when another policy takes it over.
            if before.is_none_or(|old| old.0 == FOUND || (source.is_some() && old.1 != *source)) {
                let note = Note::new(Action::Taint, format!("{key}: {reason}"));
                notes.push(
                    source
                        .iter()
                        .fold(note, |note, source| note.by(source, observed)),
                );
            }
        }
    }
}
