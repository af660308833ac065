//! For one who has a node's history in slots of five minutes, and no node: `replay` and `assess`.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Governor, decisions::Decisions, status::Settled};
use crate::{
    decide::{
        input::{CYCLE, Snapshot},
        pressure::eviction::EvictionOrder,
        size::{
            history::{History, HistorySlot},
            predict::{Predictions, Predictor},
        },
    },
    model::{PerResource, Resources, Share, Taint},
    policy::{Amplification, NodePolicy, enforced_rule},
};

/// How many cycles of a slot the pressure rules see: their usual window.
const CYCLES: usize = 10;

impl Governor {
    /// Lives through a slot of history in one go, and settles with the prediction at its end. The
    /// peak is predicted under a static ratio too, where it binds nothing.
    pub fn replay(
        &mut self,
        snapshot: &mut Snapshot,
        policy: &NodePolicy,
    ) -> (Settled, Predictions) {
        self.reviewer.predictor.observe(snapshot);
        let slot = Duration::from_secs(HistorySlot::SECONDS.unsigned_abs());
        snapshot.wall = snapshot.wall.saturating_add(slot).unwrap_or(snapshot.wall);
        let Some(rule) = policy.amplification.as_ref().map(|it| &it.rule) else {
            return (Self::settle(snapshot, policy), PerResource::default());
        };
        let target_load = PerResource::from_fn(|each| rule.target_load[each].or(Some(Share(0.0))));
        let dynamic = Amplification {
            target_load,
            ..rule.clone()
        };
        let peaks = self.reviewer.predictor.predict(snapshot, false, &dynamic);
        let binding = PerResource::from_fn(|each| rule.target_load[each].and(peaks[each]));
        (Settled::of(snapshot, policy, binding), peaks)
    }

    /// It reads no slot of the history but those before a snapshot's.
    pub fn knowing(history: Arc<History>) -> Self {
        let mut governor = Self::default();
        governor.reviewer.predictor = Predictor::new(history);
        governor
    }

    /// The allocatable that it settles at, with the prediction.
    pub fn foresee(&mut self, snapshot: &Snapshot, policy: &NodePolicy) -> Resources {
        let (predictor, throttled) = (
            &mut self.reviewer.predictor,
            enforced_rule(&policy.throttling).is_some(),
        );
        let predicted = policy
            .amplification
            .as_ref()
            .map(|it| predictor.predict(snapshot, throttled, &it.rule));
        Settled::of(snapshot, policy, predicted.unwrap_or_default()).allocatable
    }

    /// Has the pressure rules judge a slot in which use stands still. An order counts as carried out.
    pub fn endure(
        &mut self,
        snapshot: &mut Snapshot,
        policy: &NodePolicy,
    ) -> (BTreeSet<Taint>, Option<EvictionOrder>) {
        let mut out = Decisions::default();
        snapshot.best_effort_is_held_back = enforced_rule(&policy.throttling).is_some();
        for _ in 0..CYCLES {
            snapshot.now = snapshot.now + CYCLE;
            self.reviewer
                .judge(snapshot, policy, None, Vec::new(), &mut out);
            if let Some(order) = &out.eviction {
                self.reviewer.evicted(order.cause, snapshot.now);
                break;
            }
        }
        (out.node.taints, out.eviction)
    }
}
