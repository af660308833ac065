//! The agent's flags that size the eviction budget.

use std::{ops::RangeInclusive, time::Duration};

use plimsoll_core::{decide::budget::BudgetLimits, model::Share, text::parse_duration};
use plimsoll_policy as policy;

const ALLOWED_WINDOWS: RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_hours(24);

#[derive(Clone, Copy, clap::Args)]
#[group(id = "budget")]
pub struct BudgetOptions {
    /// The time over which the eviction budget counts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_window)]
    budget_window: Duration,
    /// The share of the nodes that may evict in that time; at least one may
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0, value_parser = policy::parse_percent)]
    budget_nodes: f64,
    /// The share of one workload's pods that may be evicted in that time; at least one may
    #[arg(long, value_name = "PERCENT", default_value_t = 25.0, value_parser = policy::parse_percent)]
    budget_workload: f64,
}

impl BudgetOptions {
    pub fn limits(self) -> BudgetLimits {
        BudgetLimits {
            window: self.budget_window,
            nodes: Share::from_percent(self.budget_nodes),
            workload: Share::from_percent(self.budget_workload),
        }
    }
}

fn parse_window(text: &str) -> Result<Duration, &'static str> {
    let window = parse_duration(text)?;
    if !ALLOWED_WINDOWS.contains(&window) {
        return Err("write from 10s to 24h");
    }
    Ok(window)
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_flags_defaults_are_the_limits_that_the_simulators_assume() {
        let command = BudgetOptions::augment_args(Command::new("agent"));

        let options = BudgetOptions::from_arg_matches(&command.get_matches_from(["agent"]));

        assert_eq!(options.unwrap().limits(), BudgetLimits::DEFAULT);
    }
}
