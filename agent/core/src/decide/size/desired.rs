//! The desired state of a Node: its amplified size, batch resources and taints.
//!
//! The Governor emits a state, not a command. The Node's writer compares it with the Node, so a
//! failed write needs no retry queue, and a stale value cannot overwrite a newer one.

use std::collections::BTreeSet;

use super::breakdown::SizeBreakdown;
use crate::model::{Node, NodeSize, PerResource, Resources, Taint};

/// What the Node should look like.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredNode {
    pub size: DesiredSize,
    pub taints: BTreeSet<Taint>,
    /// The `batch-cpu` and `batch-memory` to advertise, or `None` to advertise neither.
    pub batch: Option<PerResource<Option<u64>>>,
    /// Whether to annotate the Node as one whose kubelet gives pods exclusive cores.
    pub static_cpu_manager: bool,
}

impl DesiredNode {
    /// Changes a model of a Node as the API server and admission would change the real one.
    pub fn apply_to(&self, node: &mut Node) {
        match &self.size {
            DesiredSize::Keep => {}
            DesiredSize::Real => {
                node.amplified = None;
                node.computed_for = None;
            }
            DesiredSize::Amplified(amplified) => {
                node.amplified = Some(amplified.size);
                node.computed_for = Some(node.real.allocatable);
            }
        }

        node.status = node.amplified.unwrap_or(node.real);
        node.taints = self.taints.clone();
        node.batch = self.batch;
    }

    /// Whether the desired amplified size has less of some resource than `node` has published.
    pub fn cuts(&self, node: &Node) -> bool {
        let DesiredSize::Amplified(amplified) = &self.size else {
            return false;
        };
        let published = node.published().allocatable;
        !published.fits_within(amplified.size.allocatable)
    }

    /// Returns the part of this state that is safe to write to a Node that has just been read.
    ///
    /// The state was decided from a watch, which may lag. `was_tainted` says that the Node had the
    /// load taint before this write began, and `requests` is what its pods request now.
    pub fn safe_for(&self, node: &Node, was_tainted: bool, requests: Resources) -> Self {
        let may_cut = was_tainted && node.taints.contains(&Taint::Load);

        let size = match &self.size {
            DesiredSize::Keep => DesiredSize::Keep,
            DesiredSize::Real => {
                // The real size is asked for only once that is no cut, but kubelet may have reported
                // a smaller machine since.
                let published = node.published().allocatable;
                if published.fits_within(node.real.allocatable) {
                    DesiredSize::Real
                } else {
                    DesiredSize::Keep
                }
            }
            DesiredSize::Amplified(amplified) => {
                let is_outdated = amplified.breakdown.real != node.real;
                if is_outdated || (self.cuts(node) && !may_cut) {
                    DesiredSize::Keep
                } else {
                    DesiredSize::Amplified(Box::new(amplified.at_least(requests)))
                }
            }
        };

        let batch = if self.cuts_batch(node) && !may_cut {
            node.batch
        } else {
            self.batch
        };

        Self {
            size,
            batch,
            ..self.clone()
        }
    }

    fn cuts_batch(&self, node: &Node) -> bool {
        let advertised = node.batch.unwrap_or_default();
        let desired = self.batch.unwrap_or_default();
        desired.cpu < advertised.cpu || desired.memory < advertised.memory
    }
}

/// What should become of a Node's capacity and allocatable.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum DesiredSize {
    /// Leave the size as it is.
    #[default]
    Keep,
    /// Restore kubelet's own values, and remove every annotation of amplification.
    Real,
    Amplified(Box<AmplifiedSize>),
}

/// A size to publish, and the ratios behind it, which go into the Node's annotations too.
#[derive(Clone, Debug, PartialEq)]
pub struct AmplifiedSize {
    pub size: NodeSize,
    pub breakdown: SizeBreakdown,
}

impl AmplifiedSize {
    /// Returns this size, raised where needed to hold `requests`.
    #[must_use]
    pub fn at_least(&self, requests: Resources) -> Self {
        let allocatable = self.size.allocatable.max(requests);
        Self {
            size: self.breakdown.with_allocatable(self.size, allocatable),
            breakdown: self.breakdown.clone(),
        }
    }
}
