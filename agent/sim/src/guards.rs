//! The guards that a node may keep after their policies have ended, by the world's own figures.

use super::{plan::Plan, timeline::Timeline};
use plimsoll_core::model::Moment;

/// The agent learns of a change a little late, and reviews the node every 5 s.
const LAG_SECONDS: f64 = 20.0;

#[derive(Default)]
pub(crate) struct Guards {
    /// The rules that were live while the node was overcommitted.
    kept: Plan,
    /// When the live rules were last all that the node may have.
    settled_at: Moment,
    /// When the node last held more requests than it really has, for all that the agent knew.
    overfull_at: Option<Moment>,
}

impl Guards {
    /// Takes the live policies as the agent knows them, and how long it has been able to know.
    pub(crate) fn observe(
        &mut self,
        time: &Timeline,
        is_overfull: bool,
        live: Plan,
        connected: f64,
    ) {
        if is_overfull || (self.overfull_at.is_some() && connected < LAG_SECONDS) {
            self.overfull_at = Some(time.now);
        }
        self.overfull_at
            .take_if(|at| time.seconds_since(*at) > LAG_SECONDS);

        let is_draining = !live.amplifies() && self.overfull_at.is_some();
        if is_draining || connected < LAG_SECONDS {
            self.kept = self.with_kept(live);
            self.settled_at = time.now;
        } else if time.seconds_since(self.settled_at) > LAG_SECONDS {
            self.kept = live;
        }
    }

    /// The live policies, and those that the node may still be guarded by.
    pub(crate) fn with_kept(&self, live: Plan) -> Plan {
        let has_watermarks = live.colocate.is_some_and(|it| it.volcano);
        let kept_watermarks = self
            .kept
            .colocate
            .filter(|it| it.volcano && !has_watermarks);
        Plan {
            stop_line: live.stop_line.or(self.kept.stop_line),
            evict: live.evict.or(self.kept.evict),
            colocate: kept_watermarks.or(live.colocate),
            ..live
        }
    }

    /// Whether the node may have the default guards.
    pub(crate) fn is_overcommitted(&self, live: Plan) -> bool {
        live.amplifies() || self.overfull_at.is_some()
    }
}
