//! Lays out the result of `plimsoll plan types` as a table of offerings, cheapest first.

use plimsoll_core::text::{abbreviate_list, pluralize};
use plimsoll_offline::plan::{Hosting, Plan, RankedOffering};
use plimsoll_policy::karpenter::OverlayStatus;

use crate::output::table;

const PRICE_COLUMNS: &str = "TYPE OFFERING PRICE CORES GIB PER-CORE PER-GIB";
/// The columns that appear only when the user has given workloads to host.
const HOSTING_COLUMNS: [&str; 4] = ["NODES", "MONTHLY", "NODES-AMPLIFIED", "MONTHLY-AMPLIFIED"];
const EXTENDED_RESOURCES_SHOWN: usize = 5;
const EMPTY_CELL: &str = "-";

/// Returns the first `top` offerings, or all if `top` is 0, and then each NodeOverlay's status.
pub(super) fn plan_lines(plan: &Plan, top: usize) -> Vec<String> {
    let total = plan.offerings.len();
    let shown = if top == 0 { total } else { top.min(total) };

    let mut columns = vec![PRICE_COLUMNS];
    if plan
        .offerings
        .iter()
        .any(|offering| offering.hosting.is_some())
    {
        columns.extend(HOSTING_COLUMNS);
    }
    columns.push("NOTES");

    let mut lines = table(&columns.join(" "), plan.offerings[..shown].iter().map(row));
    if shown < total {
        lines.push(format!("and {} more; --top 0 lists all", total - shown));
    }

    lines.push(String::new());
    lines.extend(plan.overlays.iter().map(overlay_line));
    lines
}

fn overlay_line(overlay: &OverlayStatus) -> String {
    let name = &overlay.name;
    if overlay.ready {
        let matched = pluralize(overlay.offerings, "offering");
        format!("Overlay {name} is ready, and matches {matched}.")
    } else {
        format!("Overlay {name} is not ready: {}.", overlay.message)
    }
}

fn row(offering: &RankedOffering) -> Vec<String> {
    let mut cells = vec![
        offering.instance_type.clone(),
        offering_name(offering),
        price_cell(Some(offering.price)),
        format!("{:.2}", offering.schedulable.cpu.cores()),
        format!("{:.1}", offering.schedulable.memory.gib()),
        price_cell(offering.price_per_core),
        price_cell(offering.price_per_gib),
    ];

    match &offering.hosting {
        Some(Hosting::Fits { real, amplified }) => {
            for fleet in [real, amplified] {
                cells.push(fleet.nodes.to_string());
                cells.push(format!("{:.2}", fleet.monthly_cost));
            }
        }
        Some(Hosting::Cannot { .. }) => {
            cells.extend(HOSTING_COLUMNS.map(|_| EMPTY_CELL.to_owned()));
        }
        None => {}
    }

    cells.push(notes(offering).join(", "));
    cells
}

/// Returns the capacity type, zone and NodePool, as in `spot/us-east-1a/default`.
fn offering_name(offering: &RankedOffering) -> String {
    let parts = [
        Some(offering.capacity_type.as_str()),
        offering.zone.as_deref(),
        offering.node_pool.as_deref(),
    ];
    let known_parts: Vec<&str> = parts.into_iter().flatten().collect();
    known_parts.join("/")
}

fn price_cell(price: Option<f64>) -> String {
    match price {
        Some(price) => format!("{price:.4}"),
        None => EMPTY_CELL.to_owned(),
    }
}

fn notes(offering: &RankedOffering) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(Hosting::Cannot { reason }) = &offering.hosting {
        notes.push(reason.clone());
    }
    if let Some(overlay) = &offering.priced_by {
        notes.push(format!("priced by {overlay}"));
    }
    if let Some(node) = &offering.sized_by {
        notes.push(format!("sized by Node {node}"));
    }

    if !offering.capacity.is_empty() {
        let extended_resources: Vec<String> = offering
            .capacity
            .iter()
            .map(|(name, amount)| format!("{name}={amount}"))
            .collect();
        notes.push(abbreviate_list(
            &extended_resources,
            EXTENDED_RESOURCES_SHOWN,
        ));
    }
    notes
}
