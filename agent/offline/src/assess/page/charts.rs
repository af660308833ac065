//! Draws one pool's charts on the assessment's page: its CPU and its memory over time, and its risk
//! of overload against the number of nodes.

use anyhow::Result;
use maud::Markup;
use plimsoll_core::model::{Resource, Resources};

use crate::{
    assess::{assessment::PoolAssessment, loads::RequestsAndUsage},
    replay::chart::{RESOURCE_UNITS, day_labels},
    text::svg::{self, AxisLabel, AxisUnit, BLUE, ChartLine, GREEN, GREY, ORANGE, Panel},
};

/// The most points on a line. In a longer history, each point is the peak of several steps.
const MAX_POINTS: usize = 700;
const PERCENT: AxisUnit = AxisUnit {
    size: 0.01,
    suffix: "%",
};

pub(super) fn draw(pool: &PoolAssessment) -> Result<Markup> {
    let panels = [
        load_panel(pool, Resource::Cpu),
        load_panel(pool, Resource::Memory),
        risk_panel(pool),
    ];
    svg::draw("Requests, use and risk", &panels)
}

/// Plots requests and use over time, against the real size of the nodes needed.
fn load_panel(pool: &PoolAssessment, resource: Resource) -> Panel {
    let steps = pool.totals.len();
    let steps_per_point = steps.div_ceil(MAX_POINTS).max(1);
    let line = |name, colour, amounts: &dyn Fn(&RequestsAndUsage) -> Resources| {
        let peak = |totals: &[Option<RequestsAndUsage>]| {
            let read_totals = totals.iter().flatten();
            let values = read_totals.map(|total| amounts(total).get(resource));
            values.reduce(f64::max)
        };
        ChartLine {
            name,
            colour,
            values: pool.totals.chunks(steps_per_point).map(peak).collect(),
        }
    };

    let allocatable_needed = Resources::from_fn(|resource| {
        pool.allocatable.get(resource) * pool.nodes_needed as f64 / pool.nodes_now as f64
    });
    let title = match resource {
        Resource::Cpu => "CPU",
        Resource::Memory => "Memory",
    };

    Panel {
        title: title.into(),
        lines: vec![
            line("requested", GREY, &|total| total.requests),
            line("the nodes needed", GREEN, &|_| allocatable_needed),
            line("used", BLUE, &|total| total.usage),
        ],
        y_unit: RESOURCE_UNITS[resource],
        x_labels: day_labels(steps, steps_per_point),
        marker: Some(AxisLabel {
            index: pool.reported_from / steps_per_point,
            text: "reported from here".into(),
        }),
    }
}

/// Plots the overloaded share of time against the number of nodes, under the chosen policy and
/// under a static ratio.
fn risk_panel(pool: &PoolAssessment) -> Panel {
    let chosen_nodes = pool.nodes_if_amplified.unwrap_or(pool.nodes_needed);

    let mut static_ratio_risk = Vec::new();
    let mut plimsoll_risk = Vec::new();
    let mut x_labels = Vec::new();
    let mut marker = None;
    for (index, point) in pool.curve.iter().enumerate() {
        static_ratio_risk.push(point.static_overloaded_share);
        plimsoll_risk.push(point.overloaded_share);
        x_labels.push(AxisLabel {
            index,
            text: point.nodes.to_string(),
        });
        if point.nodes == chosen_nodes {
            marker = Some(AxisLabel {
                index,
                text: "chosen".into(),
            });
        }
    }

    Panel {
        title: "Time overloaded, by the number of nodes; with fewer, pods would not fit".into(),
        lines: vec![
            ChartLine {
                name: "a static ratio",
                colour: ORANGE,
                values: static_ratio_risk,
            },
            ChartLine {
                name: "Plimsoll",
                colour: GREEN,
                values: plimsoll_risk,
            },
        ],
        y_unit: PERCENT,
        x_labels,
        marker,
    }
}
