//! The decision code against a simulated node with a virtual clock.

mod amplification;
mod balance;
mod batch;
mod big_nodes;
mod budget;
mod governor;
mod growth;
mod harness;
mod host;
mod leaks;
mod memory;
mod prediction;
mod pressure;
mod quota;
mod taints;
mod victims;
mod world;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use self::world::{GIB, MIB, World, enforced, pod, resources, throttling};
use super::{taints::Taints, *};
use crate::{
    model::{
        Amount, Bytes, Millicores, Moment, Node, NodeSize, PerResource, Pod, PodUid, Resources,
        Taint,
    },
    policy::{NodePolicy, Source, Sourced},
};

fn settled_quota(
    real: Millicores,
    online: Millicores,
    rule: &crate::policy::Throttling,
) -> Option<Millicores> {
    cpu::throttle::settled(real, online, rule).map(|quota| Millicores::from_f64(quota.value))
}
