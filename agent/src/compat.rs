//! Paths and methods of the first release that the agent no longer uses. Those that must lie in
//! `decide` are in its own file of this name.

use std::collections::BTreeMap;

use crate::{
    decide::PodMemory,
    model::{Bytes, Pod, PodUid},
    sense::Sensor,
};

pub mod prometheus {
    pub use crate::cluster::prometheus::{Options, Prometheus};
}

pub mod quantity {
    pub use crate::model::quantity::*;
}

pub mod units {
    pub use crate::model::units::*;
}

#[doc(hidden)]
impl Pod {
    pub fn is_rival(&self) -> bool {
        self.is_other_agent()
    }
}

#[doc(hidden)]
impl Sensor {
    pub fn limited_pods(&self) -> BTreeMap<PodUid, (Bytes, Bytes)> {
        let limited = |(uid, pod): (_, PodMemory)| Some((uid, (pod.held, pod.limit?)));
        self.pods_memory().into_iter().filter_map(limited).collect()
    }
}
