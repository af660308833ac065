//! Draws one pool's charts on the assessment's page: its CPU and its memory over time, and then its
//! risk against the number of nodes, or for an autoscaled pool its nodes over time.

use anyhow::Result;
use maud::Markup;
use plimsoll_core::{
    model::{Resource, Resources},
    text::pluralize,
};

use crate::{
    assess::{assessment::PoolAssessment, model::RequestsAndUsage, search::CurvePoint},
    replay::chart::{RESOURCE_UNITS, day_labels},
    text::svg::{self, AxisLabel, AxisUnit, BLUE, ChartLine, GREEN, GREY, ORANGE, Panel},
};

/// The most points on a line. In a longer history, each point is the peak of several steps.
const MAX_POINTS: usize = 700;
const PERCENT: AxisUnit = AxisUnit {
    size: 0.01,
    suffix: "%",
};
const NODES: AxisUnit = AxisUnit {
    size: 1.0,
    suffix: "",
};

pub(super) fn draw(pool: &PoolAssessment) -> Result<Markup> {
    let mut panels = Vec::from(Resource::ALL.map(|resource| load_panel(pool, resource)));
    if pool.autoscaler.is_some() {
        panels.push(nodes_panel(pool));
    }

    // A chart of nothing but zeros would say less than the summary does.
    let has_risk = |point: &CurvePoint| point.forced_share.max(point.forced_static_share) > 0.0;
    if pool.curve.iter().any(has_risk) {
        panels.push(risk_panel(pool));
    }
    svg::draw("Requests, use and risk", &panels)
}

/// Makes a panel whose horizontal axis is the history. Each of the `lines` has a value for each step.
fn panel_over_time(
    pool: &PoolAssessment,
    title: &str,
    y_unit: AxisUnit,
    mut lines: Vec<ChartLine>,
) -> Panel {
    let timeline = &pool.timeline;
    let steps = timeline.totals.len();
    let steps_per_point = steps.div_ceil(MAX_POINTS).max(1);

    for line in &mut lines {
        let peak = |values: &[Option<f64>]| values.iter().flatten().copied().reduce(f64::max);
        line.values = line.values.chunks(steps_per_point).map(peak).collect();
    }

    Panel {
        title: title.into(),
        lines,
        y_unit,
        x_labels: day_labels(timeline.start, steps, steps_per_point),
        marker: Some(AxisLabel {
            index: timeline.reported_from / steps_per_point,
            text: "the risk is reported from here".into(),
        }),
    }
}

/// Plots requests and use over time, against the real size of the nodes needed.
fn load_panel(pool: &PoolAssessment, resource: Resource) -> Panel {
    let line = |name, colour, amounts: &dyn Fn(RequestsAndUsage) -> Resources| {
        let totals = pool.timeline.totals.iter();
        let values = totals.map(|total| total.map(|total| amounts(total).get(resource)));
        ChartLine {
            name,
            colour,
            values: values.collect(),
        }
    };
    let lines = vec![
        line("requested", GREY, &|total| total.requests),
        line("the nodes needed", GREEN, &|_| pool.allocatable_needed),
        line("used", BLUE, &|total| total.usage),
    ];

    let title = match resource {
        Resource::Cpu => "CPU",
        Resource::Memory => "Memory",
    };
    panel_over_time(pool, title, RESOURCE_UNITS[resource], lines)
}

fn nodes_panel(pool: &PoolAssessment) -> Panel {
    let line = |name, colour, counts: &[Option<usize>]| ChartLine {
        name,
        colour,
        values: counts
            .iter()
            .map(|count| count.map(|count| count as f64))
            .collect(),
    };
    let lines = vec![
        line("without Plimsoll", GREY, &pool.timeline.nodes_now),
        line("with Plimsoll", GREEN, &pool.timeline.nodes_needed),
    ];
    panel_over_time(pool, "Nodes, under a model of the autoscaler", NODES, lines)
}

/// Plots the overloaded share of time against the number of nodes, under the chosen policy and
/// under a static ratio.
fn risk_panel(pool: &PoolAssessment) -> Panel {
    let line = |name, colour, share: fn(&CurvePoint) -> f64| ChartLine {
        name,
        colour,
        values: pool.curve.iter().map(|point| Some(share(point))).collect(),
    };
    let label = |(index, point): (usize, &CurvePoint)| AxisLabel {
        index,
        text: pluralize(point.nodes, "node"),
    };
    let chosen = pool
        .curve
        .iter()
        .position(|point| point.nodes == pool.nodes_needed);

    Panel {
        title: "Time overloaded, if every pod is placed".into(),
        lines: vec![
            line("a static ratio", ORANGE, |point| point.forced_static_share),
            line("Plimsoll", GREEN, |point| point.forced_share),
        ],
        y_unit: PERCENT,
        x_labels: pool.curve.iter().enumerate().map(label).collect(),
        marker: chosen.map(|index| AxisLabel {
            index,
            text: "chosen".into(),
        }),
    }
}
