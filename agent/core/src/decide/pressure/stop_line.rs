//! The stop line: no new pods while the node's load is past a threshold.

use super::rule::{Alarm, Facts, Rule};
use crate::{
    model::{Resource, Taint},
    policy::{self, NodePolicy, Sourced},
};

/// Consecutive cycles at or past the line that close the node.
const CYCLES_TO_CLOSE: u32 = 2;
/// Consecutive cycles under [`REOPEN`] of the line that open it again.
const CYCLES_TO_OPEN: u32 = 4;
const REOPEN: f64 = 0.9;

#[derive(Default)]
pub(crate) struct StopLineRule {
    /// The figures that closed the node.
    closed: Option<String>,
    /// Consecutive cycles that speak for the other state.
    streak: u32,
    started: bool,
}

impl Rule for StopLineRule {
    type Settings = policy::StopLine;
    const TITLE: &str = "Stop line";
    const TAINT: Taint = Taint::Load;

    fn settings(policy: &NodePolicy) -> &Option<Sourced<Self::Settings>> {
        &policy.stop_line
    }

    fn judge(&mut self, facts: &Facts, rule: &Self::Settings) -> Option<Alarm> {
        let Facts { snapshot, load, .. } = *facts;
        // A restarted agent must not open the node for a moment.
        let is_first = !std::mem::replace(&mut self.started, true);
        if is_first && snapshot.node.taints.contains(&Taint::Load) {
            self.closed = Some("it was there before the agent started".into());
        }
        let lines = || {
            Resource::ALL
                .into_iter()
                .filter_map(|each| Some((each, rule.threshold[each]?)))
        };
        let past = lines().find_map(|(each, line)| {
            let used = load[each].filter(|used| snapshot.share(each, *used) >= line.0)?;
            Some(format!(
                "{}, past the stop line of {line}",
                snapshot.describe(each, used)
            ))
        });
        let clear = lines().all(|(each, line)| {
            load[each].is_some_and(|used| snapshot.share(each, used) < REOPEN * line.0)
        });

        let (turning, needed) = match self.closed {
            Some(_) => (clear, CYCLES_TO_OPEN),
            None => (past.is_some(), CYCLES_TO_CLOSE),
        };
        self.streak = if turning { self.streak + 1 } else { 0 };
        if self.streak >= needed {
            (self.closed, self.streak) = (past, 0);
        }
        Some(Alarm {
            figures: self.closed.clone()?,
            relief: None,
        })
    }
}
