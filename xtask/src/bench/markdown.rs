//! Formats the results as Markdown, for `results.md` and for the terminal.
//!
//! A section has one table for each scenario, and then one of its targets.

use super::options::Section;
use super::results::{Bound, Measure, Results, SectionResult, Setup, Target};
use super::stats::{Spread, format_number};

/// Formats every section.
pub(super) fn document(results: &Results) -> String {
    let sections: Vec<String> = results
        .by_section
        .iter()
        .map(|(&name, result)| section(name, result))
        .collect();

    sections.join("\n")
}

pub(super) fn section(name: Section, result: &SectionResult) -> String {
    let mut text = format!("## {name:?}\n\n{}\n", introduction(&result.setup));

    let scenarios = result.measures.iter().map(|measure| &measure.scenario);
    for scenario in distinct(scenarios) {
        let measures: Vec<&Measure> = result
            .measures
            .iter()
            .filter(|measure| measure.scenario == scenario)
            .collect();
        text += &scenario_table(scenario, &measures);
    }

    if !result.targets.is_empty() {
        text += &targets_table(&result.targets);
    }
    text
}

fn introduction(setup: &Setup) -> String {
    let mut text = format!(
        "{} cores of {}, Linux {}",
        setup.cores, setup.cpu, setup.kernel
    );
    if let Some(profile) = &setup.profile {
        text += &format!(", {profile} build");
    }

    text += ". Median (least to greatest).";
    if setup.quick {
        text += " A quick run: these figures are not reliable.";
    }
    text
}

/// Formats a table with a column for each measure, and a row for each label.
fn scenario_table(scenario: &str, measures: &[&Measure]) -> String {
    let mut headings = vec![scenario];
    headings.extend(measures.iter().map(|measure| measure.name.as_str()));
    let mut table = table_header(&headings);

    let all_series = measures.iter().flat_map(|measure| &measure.series);
    for label in distinct(all_series.map(|series| &series.label)) {
        let cells: Vec<String> = measures
            .iter()
            .map(|measure| spread_cell(measure, label))
            .collect();
        table += &format!("| {label} | {} |\n", cells.join(" | "));
    }
    table
}

/// Formats a series' median, and its range unless both ends would look the same.
fn spread_cell(measure: &Measure, label: &str) -> String {
    let Some(spread) = measure.samples(label).and_then(Spread::of) else {
        return String::new();
    };

    let min = format_number(spread.min);
    let median = format_number(spread.median);
    let max = format_number(spread.max);
    if min == max {
        median
    } else {
        format!("{median} ({min} to {max})")
    }
}

fn targets_table(targets: &[Target]) -> String {
    let mut table = table_header(&["target", "bound", "measured", "met"]);

    for target in targets {
        let bound = match target.bound {
            Bound::AtLeast(min) => format!("at least {min}"),
            Bound::AtMost(max) => format!("at most {max}"),
            Bound::Below(limit) => format!("below {limit}"),
            Bound::Between(min, max) => format!("{min} to {max}"),
        };
        let measured = format_number(target.measured);
        let met = if target.met { "yes" } else { "**no**" };

        table += &format!("| {} | {bound} | {measured} | {met} |\n", target.claim);
    }
    table
}

/// Formats a blank line, the row of headings, and the rule under it.
fn table_header(headings: &[&str]) -> String {
    let rule = " --- |".repeat(headings.len());
    format!("\n| {} |\n|{rule}\n", headings.join(" | "))
}

/// Removes duplicates, and keeps the order in which the names first appear.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for name in names {
        if !seen.contains(&name.as_str()) {
            seen.push(name.as_str());
        }
    }
    seen
}
