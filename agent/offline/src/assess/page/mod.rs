//! Renders an assessment as one HTML page, for `plimsoll assess --html`.
//!
//! The page has no script and makes no outside request. Names in it come from users. `maud` escapes
//! their markup, but not their control characters.

mod charts;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plimsoll_core::text::escape_control_chars;

use super::assessment::{Assessment, IdleWorkload, PoolAssessment};

const TITLE: &str = "What Plimsoll would save";
const STYLE: &str = include_str!("style.css");
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const METHOD: &str = "Each pool's history was replayed in steps of five minutes on fewer and \
    fewer nodes, through Plimsoll's own decision code and a model of the scheduler. The policy and \
    the number of nodes were chosen on the earlier half, and the risk is that of the later half. A \
    node is overloaded while its online pods want more CPU or memory than it really has. Bursts \
    shorter than five minutes do not show, and no node is kept spare for failures.";

/// Returns the text of the HTML file.
pub fn draw(assessment: &Assessment) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            (head())
            body {
                h1 { (TITLE) }
                (warnings(&assessment.warnings))
                @for pool in &assessment.pools {
                    (pool_section(pool)?)
                }
                h3 { "Method" }
                p { (METHOD) }
                @if !assessment.policies.is_empty() {
                    (policies(&assessment.policies))
                }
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
        (nodes_bar(pool))
        dl {
            @for item in pool.summary() {
                dt { (item.title) }
                dd { (escape_control_chars(&item.text)) }
            }
        }
        (warnings(&pool.warnings))
        (charts::draw(pool)?)
        h3 { "Most idle requests" }
        (idle_table(&pool.idlest))
    })
}

/// Shows the nodes needed as a part of today's.
fn nodes_bar(pool: &PoolAssessment) -> Markup {
    let percent_needed = 100 * pool.nodes_needed / pool.nodes_now.max(1);
    html! {
        div class="nodes" {
            span style={ "width: " (percent_needed) "%" } { (pool.nodes_needed) " needed" }
            @if pool.nodes_needed < pool.nodes_now {
                (pool.nodes_now) " now"
            }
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
