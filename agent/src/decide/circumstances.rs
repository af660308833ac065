//! What a review needs to know besides the snapshot and the policy.

use std::time::Duration;

use super::{Snapshot, numa_pressure::Confinements, taints::Call};
use crate::{model::Rejection, units::Bytes};

/// How long a node takes no pods after kubelet has had no cores for one. It is short, since a pod
/// that no node can hold closes one node after another.
const REJECTION_HOLD: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub(crate) struct Circumstances {
    /// The agent may change nothing, but clears the taints that it set earlier.
    pub hands_off: bool,
    /// Every taint with one of Plimsoll's keys is its own, as on a node that is being released.
    pub owns_all_taints: bool,
    /// What pods hold in swap. They will want it back, so it is no room to offer.
    pub swapped: Bytes,
    /// Read only while a NUMA node is short.
    pub confinements: Confinements,
    /// The latest.
    pub rejection: Option<Rejection>,
}

impl Circumstances {
    /// Amplified room draws pods that want whole cores, and their owners make one after another.
    pub(super) fn lacks_cores(&self, snapshot: &Snapshot) -> Option<Call> {
        let (node, Rejection { pod, at }) = (&snapshot.node, self.rejection.as_ref()?);
        let age = snapshot.wall.duration_since(*at).unsigned_abs();
        let amplified = node.status.allocatable.cpu > node.real.allocatable.cpu;
        (amplified && node.computed_for.is_some() && age < REJECTION_HOLD).then(|| {
            let reason =
                format!("kubelet had no whole cores for {pod}, which amplified room drew here");
            Call::live(reason, None)
        })
    }
}
