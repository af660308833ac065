//! The sequence of requests that brings a Node to its desired state without harming a pod.
//!
//! Kubelet fails a pod that is bound to a node on which it does not fit. So a *cut*, which lowers
//! the Node's allocatable, must never undercut the pods' requests, and a *rise* must reach kubelet
//! before the scheduler makes use of it. The Governor plans for both, but from a watch that may
//! lag. This sequence therefore checks again as it writes:
//!
//! 1. If the Node rose a moment ago, pause.
//! 2. Read the Node, and set its taints.
//! 3. For a cut, count what the pods request.
//! 4. Patch the status with as much of the desired state as is safe.
//! 5. For a cut, repeat steps 3 and 4, in case a pod was bound meanwhile.
//!
//! Each write names the resource version that it was computed from. On a conflict the sequence
//! starts again at step 2.
//!
//! [`NodeWriteSequence`] does no I/O. Its caller performs each [`NodeRequest`] and reports the
//! reply, so the agent and the simulator run the same code.

mod status_patch;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

pub use self::status_patch::{MapChanges, StatusPatch};
use super::{input::CYCLE, size::desired::DesiredNode};
use crate::model::{Moment, Node, Resources, Taint, names};

/// How many times in all a write is tried while other writers come in between.
pub const MAX_WRITE_ATTEMPTS: usize = 3;
/// After a rise nothing more is written for this long, so that kubelet sees the rise before the
/// taint goes.
const KUBELET_LAG: Duration = Duration::from_secs(2);
/// The pods are counted before a cut, and again after it.
const POD_COUNTS_FOR_A_CUT: usize = 2;
/// The longest wait between two tries at a Node that admission does not amplify.
const MAX_READMISSION_BACKOFF: Duration = Duration::from_secs(60);

/// What the caller of a [`NodeWriteSequence`] must do next.
///
/// If a request meets a conflict, the caller calls [`NodeWriteSequence::on_conflict`]. Any other
/// failure ends the write; the Governor's next desired state begins another.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeRequest {
    /// Nothing more is to be done.
    Done,
    /// Wait for the `delay`, and then get the Node from the API server, for
    /// [`NodeWriteSequence::on_node_read`].
    ReadNode { delay: Duration },
    /// Give the Node that was just read the `desired` taints, and clear the others that are
    /// `claimed`. No request is needed if its taints are right already. Either way, pass the
    /// resulting Node to [`NodeWriteSequence::on_taints_set`].
    SetTaints {
        desired: BTreeSet<Taint>,
        claimed: BTreeSet<Taint>,
    },
    /// Sum the requests of the pods that are bound to the node or nominated for it, for
    /// [`NodeWriteSequence::on_pods_counted`].
    CountPods,
    /// Patch the Node's status, and pass the result to [`NodeWriteSequence::on_status_patched`].
    PatchStatus(Box<StatusPatch>),
    /// Send an empty patch of the status, so that admission amplifies the Node again. This is the
    /// last request of its write.
    Readmit,
}

/// A state machine that chooses each request of a write to one Node. It lives as long as the
/// Node's writer, since one write delays the next.
#[derive(Default)]
pub struct NodeWriteSequence {
    /// The Node's taints are known to be under the writer's present set of keys. A watched [`Node`]
    /// does not show which keys its taints have.
    taint_keys_verified: bool,
    /// When the Node's allocatable last rose, or its batch resources last changed.
    last_rise: Option<Moment>,
    /// The backoff while admission is not working.
    readmission: Option<ReadmissionBackoff>,
    write: WriteInProgress,
}

#[derive(Clone, Copy)]
struct ReadmissionBackoff {
    next_try: Moment,
    /// The wait that will follow that try.
    delay: Duration,
}

/// The goal of the present write, and what its latest attempt has learnt.
#[derive(Default)]
struct WriteInProgress {
    desired: DesiredNode,
    claimed: BTreeSet<Taint>,
    retries_left: usize,
    /// The Node had the load taint before this attempt set the taints.
    was_tainted: bool,
    /// The Node as the API server last returned it.
    node: Node,
    /// The allocatable that the Node had published before this attempt.
    allocatable_before: Resources,
    pod_counts_left: usize,
}

impl NodeWriteSequence {
    /// Begins a write, and abandons any that is unfinished. It needs no request if `watched`, the
    /// Node as last watched, is already as desired. Only `claimed` taints are ever cleared.
    pub fn begin(
        &mut self,
        watched: &Node,
        desired: &DesiredNode,
        claimed: &BTreeSet<Taint>,
        now: Moment,
    ) -> NodeRequest {
        if self.is_up_to_date(watched, desired, claimed) {
            self.taint_keys_verified = true;
            self.write = WriteInProgress::default();
            return self.readmit_if_due(watched, now);
        }

        self.write = WriteInProgress {
            desired: desired.clone(),
            claimed: claimed.clone(),
            retries_left: MAX_WRITE_ATTEMPTS - 1,
            ..WriteInProgress::default()
        };
        let delay = match self.last_rise {
            Some(rise) => KUBELET_LAG.saturating_sub(now.since(rise)),
            None => Duration::ZERO,
        };
        NodeRequest::ReadNode { delay }
    }

    pub fn on_node_read(&mut self, node: &Node) -> NodeRequest {
        self.write.was_tainted = node.taints.contains(&Taint::Load);
        NodeRequest::SetTaints {
            desired: self.write.desired.taints.clone(),
            claimed: self.write.claimed.clone(),
        }
    }

    pub fn on_taints_set(&mut self, node: Node) -> NodeRequest {
        self.taint_keys_verified = true;

        // A taint that has only just been set has not stopped the scheduler yet. Such a cut is
        // left out of the patch, so there is no need to count the pods for it.
        let write = &mut self.write;
        let cuts = write.was_tainted && write.desired.cuts(&node);
        write.allocatable_before = node.published().allocatable;
        write.node = node;

        if cuts {
            write.pod_counts_left = POD_COUNTS_FOR_A_CUT;
            NodeRequest::CountPods
        } else {
            write.pod_counts_left = 0;
            write.patch_status(Resources::default())
        }
    }

    pub fn on_pods_counted(&mut self, requests: Resources) -> NodeRequest {
        let write = &mut self.write;
        write.pod_counts_left = write.pod_counts_left.saturating_sub(1);

        // The requests can undo the cut, but never raise the size above what it was.
        write.patch_status(requests.min(write.allocatable_before))
    }

    pub fn on_status_patched(&mut self, patched: Node, now: Moment) -> NodeRequest {
        let before = &self.write.node;
        let allocatable = patched.status.allocatable;
        let rose = !allocatable.fits_within(before.status.allocatable);
        if rose || patched.batch != before.batch {
            self.last_rise = Some(now);
        }

        self.write.node = patched;
        self.write.recount_or_finish()
    }

    /// Starts over after another writer has changed the Node. Returns `None` once the attempts are
    /// used up, and the write has then failed.
    pub fn on_conflict(&mut self) -> Option<NodeRequest> {
        self.write.retries_left = self.write.retries_left.checked_sub(1)?;
        Some(NodeRequest::ReadNode {
            delay: Duration::ZERO,
        })
    }

    /// Makes the next write read a tainted Node, so that its taints move to the new keys.
    pub fn on_taint_keys_changed(&mut self) {
        self.taint_keys_verified = false;
    }

    fn is_up_to_date(
        &self,
        watched: &Node,
        desired: &DesiredNode,
        claimed: &BTreeSet<Taint>,
    ) -> bool {
        let claimed_taints = &watched.taints & claimed;
        let keys_are_right = self.taint_keys_verified || watched.taints.is_empty();
        let taints_are_suspended = watched.annotations.contains_key(names::SUSPENDED_TAINTS);

        claimed_taints == desired.taints
            && keys_are_right
            && !taints_are_suspended
            && StatusPatch::between(watched, desired).is_none()
    }

    /// Sends the Node through admission again if kubelet's values were stored without it, since
    /// kubelet itself would then stay silent for five minutes.
    fn readmit_if_due(&mut self, watched: &Node, now: Moment) -> NodeRequest {
        if watched.status_is_in_sync() {
            self.readmission = None;
            return NodeRequest::Done;
        }

        let delay = match self.readmission {
            None => CYCLE,
            Some(backoff) if now < backoff.next_try => return NodeRequest::Done,
            Some(backoff) => backoff.delay,
        };
        self.readmission = Some(ReadmissionBackoff {
            next_try: now + delay,
            delay: MAX_READMISSION_BACKOFF.min(2 * delay),
        });
        NodeRequest::Readmit
    }
}

impl WriteInProgress {
    /// Asks for the part of the desired state that is safe beside pods with these `requests`.
    fn patch_status(&self, requests: Resources) -> NodeRequest {
        let safe = self
            .desired
            .safe_for(&self.node, self.was_tainted, requests);
        match StatusPatch::between(&self.node, &safe) {
            Some(patch) => NodeRequest::PatchStatus(Box::new(patch)),
            None => self.recount_or_finish(),
        }
    }

    fn recount_or_finish(&self) -> NodeRequest {
        if self.pod_counts_left > 0 {
            NodeRequest::CountPods
        } else {
            NodeRequest::Done
        }
    }
}
