//! What is wanted of a Node: a state, and not a command.

use std::collections::BTreeSet;

use super::amplify::Breakdown;
use crate::model::{Node, NodeSize, PerResource, Ratio, Resources, Taint};

/// What the Node should look like.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeIntent {
    pub size: SizeIntent,
    pub taints: BTreeSet<Taint>,
    /// The batch resources to advertise; absent to advertise none.
    pub batch: Option<PerResource<Option<u64>>>,
    pub static_cpu_manager: bool,
}

impl NodeIntent {
    /// Does to an imagined Node what the API server and admission would.
    pub fn imagine(&self, node: &mut Node) {
        match &self.size {
            SizeIntent::Keep => {}
            SizeIntent::Real => (node.amplified, node.computed_for) = (None, None),
            SizeIntent::Amplified(to) => {
                (node.amplified, node.computed_for) = (Some(to.size), Some(node.real.allocatable));
            }
        }
        node.status = node.amplified.unwrap_or(node.real);
        (node.taints, node.batch) = (self.taints.clone(), self.batch);
    }

    pub fn cuts(&self, node: &Node) -> bool {
        let before = node.published().allocatable;
        matches!(&self.size, SizeIntent::Amplified(to) if !before.fits_within(to.size.allocatable))
    }

    /// What may be written to a Node that has just been read, since the watch may lag. `closed`
    /// says that it had the load taint already, and `needed` what its pods request.
    pub fn safe_for(&self, node: &Node, closed: bool, needed: Resources) -> Self {
        let closed = closed && node.taints.contains(&Taint::Load);
        let size = match &self.size {
            SizeIntent::Amplified(to) if to.breakdown.real != node.real => SizeIntent::Keep,
            SizeIntent::Amplified(_) if self.cuts(node) && !closed => SizeIntent::Keep,
            SizeIntent::Amplified(to) => SizeIntent::Amplified(to.at_least(needed).into()),
            // The real size is asked for only once it is no cut, and kubelet may have shrunk since.
            SizeIntent::Real
                if !node
                    .published()
                    .allocatable
                    .fits_within(node.real.allocatable) =>
            {
                SizeIntent::Keep
            }
            other => other.clone(),
        };
        let [from, to] = [node.batch, self.batch].map(Option::unwrap_or_default);
        let races = (to.cpu < from.cpu || to.memory < from.memory) && !closed;
        Self {
            size,
            batch: if races { node.batch } else { self.batch },
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum SizeIntent {
    #[default]
    Keep,
    /// Restore kubelet's figures, and remove every annotation of amplification.
    Real,
    Amplified(Box<Amplified>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Amplified {
    pub size: NodeSize,
    pub breakdown: Breakdown,
}

impl Amplified {
    /// The same, with room for at least these requests.
    #[must_use]
    pub fn at_least(&self, requests: Resources) -> Self {
        let size = resized(
            self.size,
            self.size.allocatable.max(requests),
            &self.breakdown,
        );
        Self {
            size,
            breakdown: self.breakdown.clone(),
        }
    }
}

/// Gives `size` another allocatable, and the capacity of the same ratio.
pub(super) fn resized(size: NodeSize, allocatable: Resources, breakdown: &Breakdown) -> NodeSize {
    let goal = breakdown.size();
    let ratio: PerResource<Ratio> = breakdown.ratio_for(allocatable);
    let derived = breakdown.size_at(ratio).capacity;
    let capacity = Resources::from_fn(|each| {
        let same = [size, goal]
            .into_iter()
            .find(|known| known.allocatable.get(each) == allocatable.get(each));
        same.map_or(derived, |same| same.capacity).get(each)
    });
    NodeSize {
        capacity: capacity.max(allocatable),
        allocatable,
    }
}
