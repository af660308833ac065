//! Works out what a pool's nodes cost, from a price list and Karpenter's NodeOverlays.

use std::{collections::HashMap, fmt};

use plimsoll_core::model::names::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use plimsoll_policy::{
    Overlay,
    karpenter::{CapacityType, Labels, apply_overlays},
};

use super::history::PoolHistory;
use crate::plan::catalog::{HOURS_PER_MONTH, Offering};

/// A price list, with the overlays that change its prices.
pub struct NodePrices {
    pub catalog: Vec<Offering>,
    pub overlays: Vec<Overlay>,
}

/// The reason that a node has no price.
pub enum MissingPrice {
    NoInstanceTypeLabel {
        node: String,
    },
    NotInCatalog {
        instance_type: String,
        capacity_type: CapacityType,
    },
}

impl fmt::Display for MissingPrice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoInstanceTypeLabel { node } => write!(f, "{node} has no label {INSTANCE_TYPE}"),
            Self::NotInCatalog {
                instance_type,
                capacity_type,
            } => write!(
                f,
                "the catalogue has no {capacity_type} price for {instance_type}"
            ),
        }
    }
}

/// A catalogue's offerings by instance type and capacity type. A list holds one for each zone.
type OfferingsByType<'a> = HashMap<(&'a str, &'a str), Vec<&'a Offering>>;

impl NodePrices {
    /// Labels the nodes of a trace's pool with the cheapest on-demand instance type that is large
    /// enough, so that they have a price.
    pub fn assign_instance_type(&self, pool: &mut PoolHistory) {
        let size = pool.largest_allocatable();
        let is_suitable = |offering: &&Offering| {
            offering.machine.cpu >= size.cpu
                && offering.machine.nominal_memory >= size.memory
                && CapacityType::of_node(&offering.labels) == CapacityType::OnDemand
        };
        let suitable = self.catalog.iter().filter(is_suitable);
        let cheapest = suitable.min_by(|left, right| left.list_price.total_cmp(&right.list_price));

        let instance_type = if let Some(offering) = cheapest {
            let name = offering.label(INSTANCE_TYPE);
            let caveat = "is the cheapest type as large as --node, and gives the price";
            pool.caveats.add(name, caveat);
            name
        } else {
            // The words end up in the warning that the catalogue has no price for the type.
            "a node of that size"
        };

        for node in &mut pool.nodes {
            node.labels
                .insert(INSTANCE_TYPE.into(), instance_type.into());
        }
    }

    /// Returns the cost a month of each node, given as its name and its labels.
    pub fn monthly_costs<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a str, &'a Labels)>,
    ) -> Result<Vec<f64>, MissingPrice> {
        let mut by_type = OfferingsByType::new();
        for offering in &self.catalog {
            let key = (offering.label(INSTANCE_TYPE), offering.label(CAPACITY_TYPE));
            by_type.entry(key).or_default().push(offering);
        }

        let mut offerings = Vec::new();
        for (name, labels) in nodes {
            offerings.push(offering_for(name, labels, &by_type)?);
        }

        let labels = offerings.iter().map(|offering| &offering.labels);
        let effects = apply_overlays(&self.overlays, labels).effects;
        let monthly = offerings
            .iter()
            .zip(effects)
            .map(|(offering, effect)| effect.price(offering.list_price) * HOURS_PER_MONTH);
        Ok(monthly.collect())
    }
}

/// Returns the offering of the node's type, from its own zone if the catalogue has that.
fn offering_for(
    node: &str,
    labels: &Labels,
    by_type: &OfferingsByType,
) -> Result<Offering, MissingPrice> {
    let Some(instance_type) = labels.get(INSTANCE_TYPE) else {
        return Err(MissingPrice::NoInstanceTypeLabel { node: node.into() });
    };
    let capacity_type = CapacityType::of_node(labels);
    let Some(in_any_zone) = by_type.get(&(instance_type.as_str(), capacity_type.as_str())) else {
        return Err(MissingPrice::NotInCatalog {
            instance_type: instance_type.clone(),
            capacity_type,
        });
    };

    let is_in_zone = |offering: &&Offering| offering.labels.get(ZONE) == labels.get(ZONE);
    let in_own_zone = in_any_zone.iter().copied().find(is_in_zone);
    let mut offering = in_own_zone.unwrap_or(in_any_zone[0]).clone();

    // An overlay may select by any label of the node.
    offering.labels.extend(labels.clone());
    Ok(offering)
}
