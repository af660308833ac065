//! What a pool's nodes cost.

use std::collections::HashMap;

use super::pool::{Host, Pool};
use crate::plan::{
    catalog::{Offering, capacity_type},
    overlays,
    types::HOURS_A_MONTH,
};
use plimsoll_core::model::names::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};
use plimsoll_policy::Overlay;

pub struct Prices {
    pub catalog: Vec<Offering>,
    pub overlays: Vec<Overlay>,
}

impl Prices {
    /// For each host, a month. An error says what the catalogue lacks.
    pub fn monthly(&self, pool: &Pool) -> Result<Vec<f64>, String> {
        let mut by_type = HashMap::<_, Vec<_>>::new();
        self.catalog.iter().for_each(|it| {
            by_type
                .entry([INSTANCE_TYPE, CAPACITY_TYPE].map(|key| it.label(key)))
                .or_default()
                .push(it)
        });
        let offering = |host: &Host| {
            let name = host
                .labels
                .get(INSTANCE_TYPE)
                .ok_or(format!("{} has no label {INSTANCE_TYPE}", host.name))?;
            let kind = capacity_type(&host.labels);
            let all = by_type
                .get(&[name.as_str(), kind])
                .ok_or(format!("the catalogue has no {kind} price for {name}"))?;
            let mut it = (*all
                .iter()
                .find(|it| it.labels.get(ZONE) == host.labels.get(ZONE))
                .unwrap_or(&all[0]))
            .clone();
            it.labels.extend(host.labels.clone());
            Ok(it)
        };
        let offerings = pool
            .hosts
            .iter()
            .map(offering)
            .collect::<Result<Vec<_>, String>>()?;
        Ok(overlays::apply(&self.overlays, &offerings)
            .1
            .iter()
            .map(|it| it.price * HOURS_A_MONTH)
            .collect())
    }

    /// Takes a trace's nodes to be of the cheapest type on demand that is large enough.
    pub fn name_type(&self, pool: &mut Pool) {
        let size = pool
            .hosts
            .first()
            .map(|it| it.size.allocatable)
            .unwrap_or_default();
        let holds = |it: &&Offering| {
            it.machine.cpu >= size.cpu
                && it.machine.nominal_memory >= size.memory
                && capacity_type(&it.labels) != "spot"
        };
        let cheapest = self
            .catalog
            .iter()
            .filter(holds)
            .min_by(|a, b| a.list_price.total_cmp(&b.list_price));
        let name = cheapest.map_or("a node of that size", |it| it.label(INSTANCE_TYPE));
        pool.hosts
            .iter_mut()
            .for_each(|host| drop(host.labels.insert(INSTANCE_TYPE.into(), name.into())));
        if cheapest.is_some() {
            pool.remarks.add(
                name,
                "is the cheapest type as large as --node, and gives the price",
            );
        }
    }
}
