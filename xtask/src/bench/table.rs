//! The results as Markdown.

use super::results::{Bound, Measure, Outcome, Results, Setup};
use super::sections::Section;
use super::stats::{figure, spread};

pub(super) fn all(results: &Results) -> String {
    let sections = results
        .0
        .iter()
        .map(|(name, outcome)| section(*name, outcome));
    sections.collect::<Vec<_>>().join("\n")
}

pub(super) fn section(section: Section, outcome: &Outcome) -> String {
    let Setup {
        cpu,
        cores,
        kernel,
        profile,
        quick,
    } = &outcome.setup;
    let build = profile
        .as_ref()
        .map(|profile| format!(", {profile} build"))
        .unwrap_or_default();
    let caveat = if *quick {
        " A quick run: these figures are not reliable."
    } else {
        ""
    };
    let mut text = format!(
        "## {section:?}\n\n{cores} cores of {cpu}, Linux {kernel}{build}. \
         Median (least to greatest).{caveat}\n"
    );
    let scenarios = distinct(
        outcome
            .measures
            .iter()
            .map(|measure| measure.scenario.as_str()),
    );
    for scenario in scenarios {
        let measures = outcome
            .measures
            .iter()
            .filter(|measure| measure.scenario == scenario);
        text += &comparison(scenario, &measures.collect::<Vec<_>>());
    }
    if !outcome.targets.is_empty() {
        text += &heading(&["target", "bound", "measured", "met"]);
    }
    for target in &outcome.targets {
        let bound = match target.bound {
            Bound::AtLeast(least) => format!("at least {least}"),
            Bound::AtMost(most) => format!("at most {most}"),
            Bound::Below(limit) => format!("below {limit}"),
            Bound::Between(least, most) => format!("{least} to {most}"),
        };
        let met = if target.met { "yes" } else { "**no**" };
        text += &format!(
            "| {} | {bound} | {} | {met} |\n",
            target.claim,
            figure(target.measured)
        );
    }
    text
}

fn comparison(scenario: &str, measures: &[&Measure]) -> String {
    let names = measures.iter().map(|measure| measure.name.as_str());
    let mut text = heading(&[scenario].into_iter().chain(names).collect::<Vec<_>>());
    let series = measures.iter().flat_map(|measure| &measure.series);
    for label in distinct(series.map(|series| series.label.as_str())) {
        let cells: Vec<_> = measures
            .iter()
            .map(|measure| cell(measure, label))
            .collect();
        text += &format!("| {label} | {} |\n", cells.join(" | "));
    }
    text
}

fn cell(measure: &Measure, label: &str) -> String {
    let series = measure.series.iter().find(|series| series.label == label);
    match series
        .and_then(|series| spread(&series.samples))
        .map(|spread| spread.map(figure))
    {
        Some([least, median, most]) if least != most => format!("{median} ({least} to {most})"),
        Some([_, median, _]) => median,
        None => String::new(),
    }
}

fn heading(names: &[&str]) -> String {
    format!(
        "\n| {} |\n|{}\n",
        names.join(" | "),
        " --- |".repeat(names.len())
    )
}

fn distinct<'a>(items: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
