//! An offering's row in a plan, and the order of those rows.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::catalog::HOURS_PER_MONTH;
use plimsoll_core::model::Resources;

/// What a plan ranks offerings by. The variants' comments are command-line help.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum RankBy {
    /// The workloads' monthly cost, or without workloads the price of a core
    #[default]
    Cost,
    /// The price of a schedulable core
    Core,
    /// The price of a schedulable GiB
    Gib,
}

/// An offering in a plan, with its effective price and size. Prices are for an hour.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RankedOffering {
    pub instance_type: String,
    pub capacity_type: String,
    pub zone: Option<String>,
    pub node_pool: Option<String>,
    pub list_price: f64,
    /// The price once the overlays are applied.
    pub price: f64,
    /// The name of the overlay that set the price.
    pub priced_by: Option<String>,
    /// The quantity of each extended resource, by name.
    pub capacity: Arc<BTreeMap<String, String>>,
    pub allocatable: Resources,
    /// The name of the existing Node that gave the size. Without one, the size is an estimate.
    pub sized_by: Option<String>,
    /// The allocatable once it is amplified.
    pub schedulable: Resources,
    pub max_pods: u64,
    pub price_per_core: Option<f64>,
    #[serde(rename = "pricePerGiB")]
    pub price_per_gib: Option<f64>,
    /// What the workloads need on this offering, or `None` in a plan without workloads.
    pub hosting: Option<Hosting>,
}

/// Whether an offering can host its pool's workloads, and at what cost.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Hosting {
    Fits {
        real: FleetCost,
        amplified: FleetCost,
    },
    Cannot {
        reason: String,
    },
}

/// A number of nodes of one offering, and their cost.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetCost {
    pub nodes: u64,
    pub monthly_cost: f64,
}

impl FleetCost {
    pub(super) fn new(nodes: u64, hourly_price: f64) -> Self {
        Self {
            nodes,
            monthly_cost: nodes as f64 * hourly_price * HOURS_PER_MONTH,
        }
    }
}

impl RankBy {
    /// Orders two offerings, the cheaper first.
    pub(super) fn compare(self, left: &RankedOffering, right: &RankedOffering) -> Ordering {
        let left = self.sort_key(left);
        let right = self.sort_key(right);
        left.cost
            .total_cmp(&right.cost)
            .then(left.tie_breaker.total_cmp(&right.tie_breaker))
    }

    fn sort_key(self, offering: &RankedOffering) -> RankKey {
        let per_core = offering.price_per_core.unwrap_or(f64::INFINITY);
        let per_gib = offering.price_per_gib.unwrap_or(f64::INFINITY);
        let key = |cost, tie_breaker| RankKey { cost, tie_breaker };

        match (self, &offering.hosting) {
            // An offering that cannot host the workloads comes last in every order.
            (_, Some(Hosting::Cannot { .. })) => key(f64::INFINITY, per_core),
            (Self::Cost, Some(Hosting::Fits { amplified, .. })) => {
                key(amplified.monthly_cost, per_core)
            }
            (Self::Cost, None) | (Self::Core, _) => key(per_core, per_gib),
            (Self::Gib, _) => key(per_gib, per_core),
        }
    }
}

/// The two prices by which an offering is sorted.
struct RankKey {
    cost: f64,
    tie_breaker: f64,
}
