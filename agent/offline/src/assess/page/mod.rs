//! Renders an assessment as one HTML page, for `plimsoll assess --html`.
//!
//! The page has no script and makes no outside request. Names in it come from users. `maud` escapes
//! their markup, but not their control characters.

mod charts;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plimsoll_core::text::{escape_control_chars, pluralize};

use super::{
    assessment::{Assessment, IdleWorkload, PoolAssessment},
    wording::describe_share,
};

const TITLE: &str = "What Plimsoll would save";
const STYLE: &str = include_str!("style.css");
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const METHOD: &str = "Each pool's history was replayed in steps of five minutes on fewer and \
    fewer nodes, through Plimsoll's own formulas and a model of the scheduler. The nodes needed \
    hold all of it, over many draws of where pods land. The agents knew only the earlier \
    half, and the risk is the mean over the draws of the later half. A node is overloaded while its \
    pods want more CPU or memory than it really has. Bursts shorter than five minutes do not show. \
    Dates are in UTC.";

/// Returns the text of the HTML file.
pub fn draw(assessment: &Assessment) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head())
            body {
                h1 { (TITLE) }
                p { (escape_control_chars(&assessment.source)) }
                (warnings(&assessment.warnings))
                @for pool in &assessment.pools {
                    (pool_section(pool)?)
                }
                h3 { "Method" }
                p { (METHOD) }
                (policies(&assessment.policies))
            }
        }
    };
    Ok(page.into_string())
}

fn head() -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
            meta name="viewport" content="width=device-width, initial-scale=1";
            // An empty icon keeps the browser from requesting one.
            link rel="icon" href="data:,";
            title { (TITLE) }
            style { (PreEscaped(STYLE)) }
        }
    }
}

fn warnings(warnings: &[String]) -> Markup {
    html! {
        @for warning in warnings {
            p class="warning" { "Warning: " (escape_control_chars(warning)) }
        }
    }
}

fn pool_section(pool: &PoolAssessment) -> Result<Markup> {
    Ok(html! {
        h2 { (escape_control_chars(&pool.headline())) }
        @if pool.confident {
            (node_bars(pool))
        }
        dl {
            @for item in pool.summary() {
                dt { (item.title) }
                dd { (escape_control_chars(&item.text)) }
            }
        }
        (warnings(pool.further_warnings()))
        (charts::draw(pool)?)
        h3 { "Most idle requests" }
        (idle_table(&pool.idlest))
    })
}

/// One way to run a pool.
struct NodeBar {
    title: &'static str,
    nodes: usize,
    overloaded_share: f64,
}

/// Shows the nodes that the pool needs at its peak, today and under each way to shrink it.
fn node_bars(pool: &PoolAssessment) -> Markup {
    let bar = |title, nodes, overloaded_share| NodeBar {
        title,
        nodes,
        overloaded_share,
    };
    let today = pool.timeline.nodes_now.iter().flatten().copied().max();

    let mut others = Vec::from_iter(today.map(|nodes| bar("Today", nodes, 0.0)));
    if let Some(best) = &pool.best_static {
        others.push(bar("Static ratio", best.nodes, best.overloaded_share));
    }
    if let Some(model) = &pool.rightsizer {
        others.push(bar("Rightsizer model", model.nodes, model.overloaded_share));
    }
    let ours = bar("Plimsoll", pool.nodes_needed, pool.overloaded_share);
    let most = others
        .iter()
        .map(|bar| bar.nodes)
        .fold(ours.nodes, usize::max);

    let draw = |bar: &NodeBar, class: &str| {
        html! {
            dt { (bar.title) }
            dd class=(class) style={ "width: " (100 * bar.nodes / most) "%" } {
                (pluralize(bar.nodes, "node"))
                @if pool.autoscaler.is_some() { " at the peak" }
                @if bar.overloaded_share > 0.0 {
                    ", overloaded " (describe_share(bar.overloaded_share))
                }
            }
        }
    };
    html! {
        dl class="bars" {
            @for bar in &others { (draw(bar, "other")) }
            (draw(&ours, "ours"))
        }
    }
}

fn idle_table(workloads: &[IdleWorkload]) -> Markup {
    html! {
        table {
            tr {
                th { "Workload" }
                th { "Cores requested" }
                th { "Used" }
                th { "GiB requested" }
                th { "Used" }
            }
            @for workload in workloads {
                tr {
                    @for cell in workload.cells() {
                        td { (escape_control_chars(&cell)) }
                    }
                }
            }
        }
    }
}

fn policies(yaml: &str) -> Markup {
    // Line by line, since `escape_control_chars` would escape the line ends too.
    let lines: Vec<String> = yaml.lines().map(escape_control_chars).collect();
    html! {
        details {
            summary { "The policies, in observe mode" }
            pre { (lines.join("\n")) }
        }
    }
}
