//! Tests of whole assessments, from a trace and from a cluster's objects.

mod cluster;
mod trace;

use plimsoll_policy::PolicySettings;

use super::{Assessment, Assessor, NodePrices, PoolAssessment, PoolHistory};

fn assess(pools: &[PoolHistory], prices: Option<&NodePrices>) -> Assessment {
    let assessor = Assessor {
        settings: &PolicySettings::default(),
        risk: 0.001,
        prices,
        progress: &|_, _| {},
    };
    assessor.assess(pools, Vec::new()).unwrap()
}

fn assess_pool(pool: PoolHistory) -> PoolAssessment {
    assess(&[pool], None).pools.remove(0)
}
