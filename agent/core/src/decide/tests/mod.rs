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
mod numa;
mod pools;
mod prediction;
mod pressure;
mod quota;
mod taints;
mod victims;
mod world;

use std::time::Duration;

use jiff::Timestamp;

use self::world::{GIB, World, enforced, pod, resources, throttling};
use super::*;
use crate::{
    model::{Bytes, Millicores, PerResource, Pod, Resources, Taint},
    policy::NodePolicy,
};
