//! Picks the pod that should leave a hot node, by where its measured use would fit.

use std::{collections::BTreeMap, time::Duration};

use super::heat::{COOL, Heat, Movable};
use crate::model::{Moment, Resources, Workload};

/// How long a moved pod takes to start, and to show in its new node's load.
const ARRIVAL: Duration = Duration::from_secs(180);
/// A pod that takes away less than this part of the excess is not worth its disruption.
const WORTHWHILE: f64 = 0.25;

/// By node.
pub type Heats = BTreeMap<String, Heat>;

/// A pod, and the nodes that would stay cool with it, coolest first.
pub struct Choice<'a> {
    pub pod: &'a Movable,
    pub targets: Vec<&'a String>,
}

#[derive(Default)]
pub struct Rebalancer {
    /// The pods that are on their way, and where each is expected.
    under_way: Vec<(Moment, Movable, String)>,
}

impl Rebalancer {
    /// Best first, or why there is none. `has_moved` knows of the last hour's moves.
    pub fn choices<'a>(
        &mut self,
        now: Moment,
        (hot, all): (&'a Heat, &'a Heats),
        has_moved: impl Fn(&Workload) -> bool,
    ) -> Result<Vec<Choice<'a>>, &'static str> {
        self.under_way.retain(|(at, ..)| now.since(*at) < ARRIVAL);
        let short = hot.short().filter(|_| hot.due).ok_or("it is not due")?;
        let is_peer = |it: &(_, &Heat)| it.1.policy == hot.policy && !it.1.busy;
        let with_load = |(name, heat): (&'a String, _)| (name, heat, self.expected(name));
        let mut cool: Vec<(_, &Heat, _)> = all.iter().filter(is_peer).map(with_load).collect();
        let share = |(_, heat, more): &(_, &Heat, Resources)| heat.share(short, *more);
        cool.sort_by(|a, b| share(a).total_cmp(&share(b)));
        if cool.is_empty() {
            return Err("no node of its policy is cool");
        } else if hot.movable.is_empty() {
            return Err("eviction policy allows no pod that an owner would replace");
        }

        let is_free = |pod: &&Movable| {
            !has_moved(&pod.workload)
                && self
                    .under_way
                    .iter()
                    .all(|it| it.1.workload != pod.workload)
        };
        let place = |pod: &'a Movable| {
            let fitting = cool
                .iter()
                .filter(|(_, heat, more)| heat.is_cool_with(*more + pod.used));
            let targets: Vec<_> = fitting.map(|each| each.0).collect();
            (!targets.is_empty()).then_some(Choice { pod, targets })
        };
        let used = |choice: &Choice| choice.pod.used.get(short);
        let [excess, to_cool] =
            [1.0, COOL].map(|part| hot.excess(short, hot.load.get(short), part));
        let mut choices: Vec<_> = hot
            .movable
            .iter()
            .filter(is_free)
            .filter_map(place)
            .collect();
        choices.retain(|choice| used(choice) >= WORTHWHILE * to_cool);
        if choices.iter().map(used).sum::<f64>() < excess {
            return Err(
                "the pods that fit elsewhere, and have not moved lately, would not cool it",
            );
        }
        // The smallest pod that cools the node, or else the largest.
        let key = |it: &Choice| {
            (
                used(it) < to_cool,
                it.pod.priority,
                (used(it) - to_cool).abs(),
            )
        };
        choices.sort_by(|a, b| {
            key(a)
                .partial_cmp(&key(b))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        Ok(choices)
    }

    /// Counts the pod on `target` from now on, and says what load that gives.
    pub fn expect(&mut self, now: Moment, pod: &Movable, (target, heat): (&str, &Heat)) -> String {
        self.under_way.push((now, pod.clone(), target.into()));
        format!(
            "{target} would be at {} with it",
            heat.describe(self.expected(target))
        )
    }

    fn expected(&self, node: &str) -> Resources {
        self.under_way
            .iter()
            .filter(|each| each.2 == node)
            .map(|each| each.1.used)
            .sum()
    }
}
