//! The steps of a turn that are about single pods.

use std::{mem::take, sync::Arc};

use super::{
    Governor,
    messages::{Clock, Output, Want},
};
use crate::{
    decide::{
        input::PodList,
        pressure::eviction::EvictionOrder,
        reason::{Event, EventSubject},
    },
    model::{Pod, Taint},
};

impl Governor {
    fn say(&mut self, notes: Vec<(Event, EventSubject)>) {
        self.outputs.extend(
            notes
                .into_iter()
                .map(|(note, topic)| Output::Event(note, topic)),
        );
    }

    pub(super) fn ask_for_cache(&mut self) {
        if self.permit.protects(|it| it.cache_first).is_none() {
            self.protector.cache = Default::default();
        } else if self.turn.ticks || self.turn.news.reclaim {
            self.ask(Want::Cache);
        }
    }

    pub(super) fn trim_cache(&mut self) {
        let policy = self.permit.protects(|it| it.cache_first);
        let Some(((cache, view), policy)) = self.turn.cache.zip(self.view.as_ref()).zip(policy)
        else {
            return;
        };
        let raised = self.reviewer.taints.wanted();
        let pressed =
            raised.contains(&Taint::MemoryPressure) || raised.contains(&Taint::NumaPressure);
        let node = (view.node.real.allocatable.memory, pressed);
        let (amount, note) = self
            .protector
            .cache
            .step((cache, self.clock.now), node, &policy);
        self.outputs
            .extend(note.map(|note| Output::Event(note, EventSubject::Node)));
        self.outputs.extend(amount.map(Output::Reclaim));
    }

    pub(super) fn ask_for_times(&mut self) {
        let Some(snapshot) = self.turn.snapshot.as_ref().filter(|_| self.turn.ends_cycle) else {
            return;
        };
        let tainted = self.reviewer.taints.wanted().contains(&Taint::CpuPressure);
        self.protector.burst.observe(snapshot, tainted);
        self.reviewed_pods = snapshot.pods.iter().map(|each| each.pod.clone()).collect();
        if self.protector.waits.is_due(self.clock.now) {
            self.turn.times = Some(Vec::new());
            self.ask(Want::Times(self.reviewed_pods.clone()));
        }
    }

    pub(super) fn watch_waits(&mut self) {
        let Some(times) = self.turn.times.take() else {
            return;
        };
        let (permit, mut notes) = (&self.permit, Vec::new());
        // With no policy the agent writes nothing, Events included.
        let is_governed =
            permit.policy.protection.is_some() || !permit.policy.resource_rule_sources().is_empty();
        let slow = permit
            .protects(|it| it.slow_pods)
            .map(|it| it.rule)
            .unwrap_or_default();
        let starvation = permit.protects(|it| it.starvation);
        let rules = (
            (is_governed && !permit.displaced).then_some(slow),
            starvation.as_ref(),
        );
        self.protector
            .waits
            .step((times, self.clock.now), rules, &mut notes);
        self.say(notes);
    }

    /// A pod that starves is evicted only while no rule wants another to go.
    pub(super) fn order_for_starvation(&mut self) -> Option<EvictionOrder> {
        let is_due = self.turn.ends_cycle && !self.view.as_ref()?.node.is_paused();
        let policy = self
            .permit
            .protects(|it| it.starvation)
            .filter(|_| is_due)?;
        let Clock { now, wall } = self.clock;
        let order = self
            .protector
            .waits
            .order(&self.reviewed_pods, &policy, now, wall)?;
        if !policy.observe {
            return Some(order);
        }
        self.protector.waits.rest(self.clock.now);
        let note = order.dry_run_event()?;
        self.say(vec![(note, EventSubject::Node)]);
        None
    }

    /// It comes out each second, and a guard takes the bursts away when it stops coming.
    pub(super) fn burst(&mut self) {
        let Some(view) = self.view.clone().filter(|_| !self.lost) else {
            return;
        };
        if take(&mut self.bursts_are_stale) || self.turn.has_new_view || self.turn.ends_cycle {
            let pods: &[Arc<Pod>] = match &view.pods {
                PodList::FromCgroups => &self.reviewed_pods,
                pods => pods.watched(),
            };
            let (policy, mut notes) = (self.permit.protects(|it| it.burst.clone()), Vec::new());
            self.protector
                .burst
                .plan((&view, pods), policy.as_ref(), self.clock.now, &mut notes);
            self.say(notes);
        }
        if self.turn.ticks || self.turn.has_new_view {
            self.outputs
                .push_back(Output::Burst(self.protector.burst.granted.clone()));
        }
    }

    pub(super) fn withdraw_bursts(&mut self) {
        self.outputs.push_back(Output::Burst(Default::default()));
    }
}
