//! Puts an assessment into words, for both the terminal and the HTML page.

use plimsoll_core::{model::Resource, text::pluralize};

use super::{
    assessment::{IdleWorkload, MonthlyCost, PoolAssessment},
    model::SmtYield,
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
    /// Returns the result in one sentence. It names a saving only if that can be trusted, and else
    /// says what is missing.
    pub fn headline(&self) -> String {
        let name = &self.name;
        if let Some(doubt) = self.first_doubt() {
            return format!("Pool {name} cannot be judged yet: {doubt}.");
        }

        match self.describe_saving("could be") {
            Some(saving) => format!("Pool {name}: {saving}."),
            None => format!(
                "Pool {name}: no saving is shown on its {}.",
                pluralize(self.nodes_now, "node")
            ),
        }
    }

    /// Returns the warnings that the headline does not already give.
    pub fn further_warnings(&self) -> &[String] {
        &self.warnings[usize::from(self.first_doubt().is_some())..]
    }

    fn first_doubt(&self) -> Option<&String> {
        if self.confident {
            None
        } else {
            self.warnings.first()
        }
    }

    fn describe_saving(&self, verb: &str) -> Option<String> {
        let (now, needed, change) = if let Some(pool) = &self.autoscaler {
            let (now, needed) = (pool.mean_nodes_now, pool.mean_nodes_needed);
            (
                now,
                needed,
                format!("a mean of {now:.1} nodes {verb} {needed:.1}"),
            )
        } else {
            let nodes = pluralize(self.nodes_now, "node");
            let change = format!("{nodes} {verb} {}", self.nodes_needed);
            (self.nodes_now as f64, self.nodes_needed as f64, change)
        };

        let percent_fewer = (100.0 * (now - needed) / now + 1e-9).floor();
        (needed < now).then(|| format!("{change}, which is {percent_fewer}% fewer"))
    }

    /// Returns the details that follow the headline.
    pub fn summary(&self) -> Vec<SummaryItem> {
        let mut items = Vec::new();
        let mut add = |title, text| items.push(SummaryItem { title, text });

        if !self.confident {
            let estimate = self.describe_saving("might be about");
            add(
                "Rough guess",
                estimate.unwrap_or_else(|| "no saving".into()),
            );
        } else if let Some(cost) = &self.monthly_cost {
            add("Cost", describe_cost(cost));
        }
        add("Risk", self.describe_risk());
        if let Some(bottleneck) = &self.bottleneck {
            add("Bound by", bottleneck.clone());
        }
        add("Policy", self.describe_policy());
        if let Some(pool) = &self.autoscaler {
            let peak = pluralize(self.nodes_needed, "node");
            let settings = pool.settings.join("; ");
            add(
                "Autoscaler",
                format!("{} has {peak} at the peak, and needs {settings}", pool.name),
            );
        }
        add("vCPUs", self.describe_vcpus());
        add("Rightsizer", self.describe_rightsizer());
        add("Static ratio", self.describe_static_ratio());
        if self.autoscaler.is_none() && self.nodes_by_requests < self.nodes_now {
            let nodes = pluralize(self.nodes_by_requests, "node");
            add("No ratio", format!("the requests alone would fit {nodes}"));
        }
        items
    }

    /// Returns the comments that stand above the pool's policy in the YAML.
    pub(super) fn policy_comments(&self) -> Vec<String> {
        let mut comments = vec![self.headline()];
        if self.selector.key.is_none() {
            comments.push(
                "The pool has no label of its own, so check which nodes this selects.".into(),
            );
        }
        if let Some(pool) = &self.autoscaler {
            comments.push(format!("{} needs {}.", pool.name, pool.settings.join("; ")));
        }
        comments
    }

    fn describe_risk(&self) -> String {
        let mut disruptions = pluralize(self.evictions, "eviction");
        if self.policy.rebalance {
            disruptions += &format!(" and {}", pluralize(self.moves, "move"));
        }
        format!(
            "overloaded {} of the time, with {disruptions}, in the last {} of {}",
            describe_share(self.overloaded_share),
            describe_days(self.days_reported),
            describe_days(self.days)
        )
    }

    fn describe_policy(&self) -> String {
        let ratio = self.policy.ratio;
        let target = self.policy.target_percent;
        let mut text = format!(
            "ratios up to {} for CPU and {} for memory, aiming at {}% and {}% use",
            ratio.cpu.0, ratio.memory.0, target.cpu, target.memory
        );

        if self.policy.rebalance {
            text += ", with rebalancing";
        }
        match self.reserve {
            Some(reserve) => {
                let percent = 100.0 * reserve.max_cpu_target.0;
                text += &format!(
                    "; to survive the loss of a {}, CPU stays under {percent:.0}%",
                    reserve.domain
                );
            }
            None => text += "; it keeps no reserve for a lost node",
        }
        text
    }

    fn describe_vcpus(&self) -> String {
        if self.smt_yield >= SmtYield::WHOLE_CORES.0 {
            let typical = SmtYield::TYPICAL.0;
            return format!(
                "taken for whole cores; for hardware threads, add --smt-yield {typical}"
            );
        }
        format!(
            "taken for hardware threads, two of which do {} times the work of one (--smt-yield)",
            self.smt_yield
        )
    }

    fn describe_rightsizer(&self) -> String {
        let Some(rightsizer) = &self.rightsizer else {
            return "a simulated rightsizer finds no node count that fits the pods".into();
        };
        format!(
            "a simulated rightsizer needs {}, overloaded {} of the time, with no reserve",
            self.describe_alternative(rightsizer.nodes),
            describe_share(rightsizer.overloaded_share)
        )
    }

    fn describe_static_ratio(&self) -> String {
        let Some(best) = &self.best_static else {
            return "has more risk even on today's nodes".into();
        };
        format!(
            "{} within the same risk, at {} for CPU and {} for memory",
            self.describe_alternative(best.nodes),
            best.ratio.cpu,
            best.ratio.memory
        )
    }

    fn describe_alternative(&self, nodes: usize) -> String {
        let nodes = pluralize(nodes, "node");
        if self.autoscaler.is_some() {
            format!("{nodes} at the peak")
        } else {
            nodes
        }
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
        Bottleneck::Placement => {
            "the pods' selectors, anti-affinity or host ports, or nodes and zones that must stay"
                .into()
        }
        Bottleneck::Reserve => "the CPU that is kept for a lost node or zone (--survive)".into(),
        Bottleneck::OutOfMemory => "memory".into(),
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
