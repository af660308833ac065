//! Puts an assessment into words, for both the terminal and the HTML page.

use plimsoll_core::{model::Resource, text::pluralize};

use super::{
    assessment::{IdleWorkload, MonthlyCost, PoolAssessment},
    trial::Bottleneck,
};

const HOURS_PER_DAY: f64 = 24.0;
const MINUTES_PER_DAY: f64 = 1440.0;

/// A titled line under a pool's headline.
pub struct SummaryItem {
    pub title: &'static str,
    pub text: String,
}

impl PoolAssessment {
    /// Returns the result in one sentence.
    pub fn headline(&self) -> String {
        let name = &self.name;
        let nodes = pluralize(self.nodes_now, "node");
        let needed = self.nodes_needed;

        if needed >= self.nodes_now {
            format!("Pool {name}: no saving is shown on its {nodes}.")
        } else if self.confident {
            let percent_fewer = 100 * (self.nodes_now - needed) / self.nodes_now;
            format!("Pool {name}: {nodes} could be {needed}, which is {percent_fewer}% fewer.")
        } else {
            format!(
                "Pool {name}: {nodes} might be about {needed}, but this history cannot show it."
            )
        }
    }

    /// Returns the details that follow the headline.
    pub fn summary(&self) -> Vec<SummaryItem> {
        let mut items = Vec::new();
        let mut add = |title, text| items.push(SummaryItem { title, text });

        add("Risk", self.describe_risk());
        if let Some(cost) = &self.monthly_cost {
            add("Cost", describe_cost(cost));
        }
        if let Some(bottleneck) = &self.bottleneck {
            add("Bound by", bottleneck.clone());
        }
        add("Policy", self.describe_policy());
        add("Static ratio", self.describe_static_ratio());
        if self.nodes_by_requests < self.nodes_now {
            let nodes = pluralize(self.nodes_by_requests, "node");
            add("No ratio", format!("the requests alone would fit {nodes}"));
        }
        items
    }

    fn describe_risk(&self) -> String {
        format!(
            "overloaded {} of the time, with {}, in the last {} of {}",
            describe_share(self.overloaded_share),
            pluralize(self.evictions, "eviction"),
            describe_days(self.days_reported),
            describe_days(self.days)
        )
    }

    fn describe_policy(&self) -> String {
        let ratio = self.policy.ratio;
        let target = self.policy.target_percent;
        let victims = if self.policy.evicts_any_pod {
            "any pod"
        } else {
            "only pods that consent"
        };

        format!(
            "ratios up to {} for CPU and {} for memory, aiming at {}% and {}% use; evicts \
             {victims}",
            ratio.cpu.0, ratio.memory.0, target.cpu, target.memory
        )
    }

    fn describe_static_ratio(&self) -> String {
        let Some(best) = &self.best_static else {
            return "has more risk even on today's nodes".into();
        };
        format!(
            "{} at the same risk, with hindsight: {} for CPU and {} for memory",
            pluralize(best.nodes, "node"),
            best.ratio.cpu,
            best.ratio.memory
        )
    }
}

impl IdleWorkload {
    /// The headings of [`cells`](Self::cells) in a terminal, separated by spaces.
    pub const HEADER: &str = "WORKLOAD CORES-REQUESTED USED GIB-REQUESTED USED";

    /// Returns the workload as a row of a table.
    pub fn cells(&self) -> Vec<String> {
        vec![
            self.workload.clone(),
            format!("{:.1}", self.requests.cpu.cores()),
            format!("{:.1}", self.usage.cpu.cores()),
            format!("{:.1}", self.requests.memory.gib()),
            format!("{:.1}", self.usage.memory.gib()),
        ]
    }
}

fn describe_cost(cost: &MonthlyCost) -> String {
    format!(
        "{:.0} a month in place of {:.0}, which saves {:.0}",
        cost.needed,
        cost.now,
        cost.now - cost.needed
    )
}

/// Names what keeps a pool from being smaller.
pub(super) fn describe_bottleneck(bottleneck: &Bottleneck) -> String {
    match bottleneck {
        Bottleneck::Placement => "the pods' selectors, anti-affinity or host ports".into(),
        Bottleneck::PodLimit => "the pod limit".into(),
        Bottleneck::ExtendedResource(resource_name) => resource_name.clone(),
        Bottleneck::RatioCap(resource) => {
            format!("the cap on the {} ratio", name_in_sentence(*resource))
        }
        Bottleneck::Usage(resource) => name_in_sentence(*resource).into(),
    }
}

fn name_in_sentence(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpu => "CPU",
        Resource::Memory => "memory",
    }
}

/// Writes a share as a percentage with up to three decimals. Only a true zero is written as 0%.
pub(super) fn describe_share(share: f64) -> String {
    let percent = 100.0 * share;
    if percent == 0.0 {
        "0%".into()
    } else if percent < 0.001 {
        "under 0.001%".into()
    } else {
        format!("{}%", (percent * 1000.0).round() / 1000.0)
    }
}

/// Writes a length of time in whole days, hours or minutes.
pub(super) fn describe_days(days: f64) -> String {
    match days {
        2.0.. => format!("{days:.0} days"),
        0.1.. => format!("{:.0} hours", HOURS_PER_DAY * days),
        _ => format!("{:.0} minutes", MINUTES_PER_DAY * days),
    }
}
