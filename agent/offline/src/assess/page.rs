//! An assessment as one page of HTML, with no script and no outside request.

use super::{
    loads::Total,
    report::{Assessment, Idle, Verdict},
};
use crate::{
    replay::chart::{UNITS, day_ticks},
    text::svg::{self, BLUE, GREEN, GREY, Line, ORANGE, Panel, escaped},
};
use plimsoll_core::model::{Resource, Resources};

const MAX_POINTS: usize = 700;
const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>What Plimsoll would save</title>
<style>
body { font: 15px/1.5 sans-serif; color: #1f2933; background: white; max-width: 960px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.1em; color: #52606d } h2 { font-size: 1.6em; margin: .6em 0 } h3 { margin-bottom: .3em }
.nodes { height: 2em; line-height: 2em; background: #e4e7eb; white-space: nowrap; text-align: right; padding-right: .6em }
.nodes span { float: left; background: #147d64; color: white; text-align: left; text-indent: .6em; min-width: 7em }
dl { display: grid; grid-template-columns: 8em 1fr; gap: .2em } dt { font-weight: bold } dd { margin: 0 }
.warning { background: #fff3c4; padding: .4em .8em; margin: .4em 0 }
table { border-collapse: collapse; width: 100% } td, th { text-align: right; padding: .15em .6em; border-bottom: 1px solid #e4e7eb }
td:first-child, th:first-child { text-align: left } pre { background: #f5f7fa; padding: 1em; overflow: auto }
</style>
<h1>What Plimsoll would save</h1>
"#;
const METHOD: &str = "<h3>Method</h3><p>Each pool's history was replayed in steps of five minutes on fewer and fewer nodes, \
    through Plimsoll's own decision code and a model of the scheduler. The policy and the number of nodes were chosen on \
    the earlier half, and the risk is that of the later half. A node is overloaded while its online pods want more CPU \
    or memory than it really has. Bursts shorter than five minutes do not show, and no node is kept spare for failures.</p>\n";

pub fn draw(assessment: &Assessment) -> String {
    let pools: String = assessment.pools.iter().map(section).collect();
    let lines: Vec<_> = assessment.policies.lines().map(escaped).collect();
    let policies = format!(
        "<details><summary>The policies, in observe mode</summary><pre>{}</pre></details>\n",
        lines.join("\n")
    );
    let policies = if lines.is_empty() { "" } else { &policies };
    [
        HEAD,
        &warnings(&assessment.warnings),
        &pools,
        METHOD,
        policies,
        "</html>\n",
    ]
    .concat()
}

fn warnings(all: &[String]) -> String {
    all.iter()
        .map(|it| format!("<p class='warning'>Warning: {}</p>\n", escaped(it)))
        .collect()
}

fn section(it: &Verdict) -> String {
    let (now, needed) = (it.nodes_now, it.nodes_needed);
    let findings = it
        .findings()
        .into_iter()
        .map(|(title, text)| format!("<dt>{title}</dt><dd>{}</dd>\n", escaped(&text)));
    let row = |idle: &Idle| {
        format!(
            "<tr>{}</tr>\n",
            String::from_iter(
                idle.cells()
                    .iter()
                    .map(|cell| format!("<td>{}</td>", escaped(cell)))
            )
        )
    };
    let panels = Resource::ALL
        .map(|each| over_time(it, each))
        .into_iter()
        .chain([risk(it)]);
    format!(
        "<h2>{}</h2>\n<div class='nodes'><span style='width: {}%'>{needed} needed</span>{}</div>\n<dl>\n{}</dl>\n{}{}\
         <h3>Most idle requests</h3>\n<table><tr><th>Workload<th>Cores requested<th>Used<th>GiB requested<th>Used</tr>\n{}</table>\n",
        escaped(&it.headline()),
        100 * needed / now.max(1),
        if needed < now {
            format!("{now} now")
        } else {
            String::new()
        },
        findings.collect::<String>(),
        warnings(&it.warnings),
        svg::draw("Requests, use and risk", &Vec::from_iter(panels)),
        it.idlest.iter().map(row).collect::<String>()
    )
}

fn over_time(it: &Verdict, each: Resource) -> Panel {
    let stride = it.totals.len().div_ceil(MAX_POINTS).max(1);
    let line = |name, colour, value: &dyn Fn(&Total) -> Resources| {
        let peaks = it.totals.chunks(stride).map(|steps| {
            steps
                .iter()
                .flatten()
                .map(|it| value(it).get(each))
                .reduce(f64::max)
        });
        Line {
            name,
            colour,
            values: peaks.collect(),
        }
    };
    let kept = Resources::from_fn(|each| {
        it.allocatable.get(each) * it.nodes_needed as f64 / it.nodes_now as f64
    });
    Panel {
        title: if each == Resource::Cpu {
            "CPU"
        } else {
            "Memory"
        }
        .into(),
        lines: vec![
            line("requested", GREY, &|total| total.requests),
            line("the nodes needed", GREEN, &|_| kept),
            line("used", BLUE, &|total| total.usage),
        ],
        unit: UNITS[each],
        ticks: day_ticks(it.totals.len(), stride),
        mark: Some((it.reported_from / stride, "reported from here".into())),
    }
}

fn risk(it: &Verdict) -> Panel {
    let (ours, fixed) = it
        .curve
        .iter()
        .map(|at| (at.overloaded_share, at.static_overloaded_share))
        .unzip();
    let chosen = it
        .curve
        .iter()
        .position(|at| at.nodes == it.nodes_if_amplified.unwrap_or(it.nodes_needed));
    Panel {
        title: "Time overloaded, by the number of nodes; with fewer, pods would not fit".into(),
        lines: vec![
            Line {
                name: "a static ratio",
                colour: ORANGE,
                values: fixed,
            },
            Line {
                name: "Plimsoll",
                colour: GREEN,
                values: ours,
            },
        ],
        unit: (0.01, "%"),
        ticks: it
            .curve
            .iter()
            .map(|at| at.nodes.to_string())
            .enumerate()
            .collect(),
        mark: chosen.map(|index| (index, "chosen".into())),
    }
}
