//! The interface through which the Governor acts on the world.
//!
//! The agent's control thread implements [`Driver`] on a real node, the simulator on a model of
//! one, and `AgentlessNode` for a node whose agent is gone. No method has a default, so each driver
//! must say what it does with each request.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use plimsoll_common::Band;

use super::{saved_state::SavedState, sensors::Sensors};
use crate::{
    decide::{
        cpu::{machine::MachineProfile, throttle::Quota},
        input::{BurstOutcome, LeftoverThrottling, PodList},
        pods::burst::Bursts,
        pressure::eviction::EvictionOrder,
        reason::{Event, EventSubject},
        size::{desired::DesiredNode, history::History},
    },
    model::{Bytes, Millicores, Moment, Node, Taint},
};

/// Gives the Governor the time and its readings, and carries out what it decides.
///
/// A write to a cgroup is made before the call returns. A request to the API server or the disk is
/// only queued, since a turn must never wait for either.
pub trait Driver {
    fn clock(&self) -> Clock;

    fn sensors(&mut self) -> &mut dyn Sensors;

    /// Checks that the kubepods cgroups are still those that were opened, and opens any new ones.
    fn find_cgroups(&mut self) -> CgroupLookup;

    /// Takes or gives up the lock on the best-effort root cgroup, which keeps two Plimsoll agents
    /// from governing one node. A driver that has no such lock returns `None`.
    fn reconcile_lock(&mut self, wants_lock: bool) -> Option<LockOutcome>;

    /// Writes the settings of the best-effort root cgroup. If a part of them has to wait, returns
    /// when to call again.
    fn throttle(&mut self, settings: RootSettings) -> Option<Moment>;

    /// Whether the cgroups hold a quota, an idle class or a long slice of Plimsoll's.
    fn is_in_force(&self) -> bool;

    /// Gives these pods their CPU burst, and takes it from any other that was given one. A driver
    /// that has no cgroups returns `None`.
    fn set_bursts(&mut self, bursts: Bursts) -> Option<BurstOutcome>;

    /// Asks the cluster's eviction budget for permission to evict one of the order's candidates.
    /// Each request that is queued must be answered by one call of `Governor::on_grant`.
    fn request_reservation(&mut self, order: EvictionOrder) -> Result<(), QueueFull>;

    /// Asks the API server to evict one of the order's candidates. Each request that is queued must
    /// be answered by one call of `Governor::on_eviction_outcome`.
    fn request_eviction(&mut self, order: EvictionOrder) -> Result<(), QueueFull>;

    fn save_state(&mut self, state: SavedState) -> Result<(), QueueFull>;

    /// Sends an event to the log, the journal and the cluster.
    fn emit(&mut self, event: Event, subject: EventSubject);

    fn perform(&mut self, action: Action);
}

/// A request from the Governor that needs no answer.
pub enum Action {
    /// Have the kernel wake the agent when the online pods' CPU demand leaves this band.
    SetWakeUpBand(Band),
    /// Give the best-effort ones among these pods their idle class, slice and batch limits.
    ClassifyPods {
        pods: PodList,
        class: PodClass,
    },
    /// Reclaim this much of the best-effort pods' page cache.
    ReclaimCache(Bytes),
    /// Take away Plimsoll's quota, idle class and long slice.
    LiftThrottling {
        wait_for_systemd: bool,
    },
    /// Take away whatever any agent has set in the cgroups.
    ResetCgroups,
    /// Lock the agent in memory. A node that is short of memory would otherwise drop the agent's
    /// code just when it is needed.
    LockMemory,
    /// Write the Node. This replaces any earlier update that has not been written yet.
    UpdateNode(Box<NodeUpdate>),
    /// Drop any update that has not been written yet, since the Node is another agent's to write.
    CancelNodeUpdate,
    SaveHistory(Arc<History>),
    /// Empty the state folder, and write nothing more to it.
    WipeStateFolder,
    /// Write to the state folder again, after [`Self::WipeStateFolder`].
    ResumeSaving,
}

/// The present time, by both of a node's clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// The monotonic clock, by which all intervals are measured.
    pub now: Moment,
    /// The wall clock. It can jump, so it only dates things.
    pub wall: Timestamp,
}

/// The result of looking for the kubepods cgroups.
pub enum CgroupLookup {
    Unchanged,
    /// The cgroups were made again, and the driver has opened the new ones.
    Reopened(OpenedCgroups),
    /// The cgroups have been removed, and there are no new ones yet.
    Missing {
        reason: String,
    },
}

/// What a driver learns when it opens the cgroups.
#[derive(Clone, Copy)]
pub struct OpenedCgroups {
    pub machine: MachineProfile,
    /// The best-effort quota that is in the cgroup, if Plimsoll put it there.
    pub quota: Option<Millicores>,
}

/// The state of the best-effort root cgroup after [`Driver::reconcile_lock`].
pub struct LockOutcome {
    /// The lock was wanted, and another Plimsoll agent holds it.
    pub held_by_other: bool,
    /// Whether the root can be in the idle class, which may show only once that has been tried.
    pub can_idle_root: bool,
    pub leftover: Option<LeftoverThrottling>,
}

/// The settings of the best-effort root, the cgroup that holds every BestEffort pod.
#[derive(Clone, Copy, Debug)]
pub struct RootSettings {
    pub quota: Quota,
    /// Whether the root should be in the idle class (`cpu.idle`). While the node's pods are
    /// unknown this is `None`, and the class stays as it is.
    pub idle: Option<bool>,
}

/// What the policy and the node's other pods mean for each best-effort pod.
#[derive(Clone, Copy, Debug)]
pub struct PodClass {
    /// The best-effort root should be in the idle class, if it can be.
    pub idle_root: bool,
    /// Unless the root is idle, each pod but the system's should be.
    pub idle_pods: bool,
    /// The threads of each pod but the system's should have the long slice.
    pub long_slice: bool,
    /// Batch resources should be enforced as cgroup limits.
    pub batch: bool,
}

/// A desired state for the Node's writer.
#[derive(Clone)]
pub struct NodeUpdate {
    /// The Node that the state was decided for.
    pub node: Node,
    pub intent: DesiredNode,
    /// The taints that the writer may clear. Other projects use some of the same keys.
    pub claimed: BTreeSet<Taint>,
}

/// A request was dropped, since the queue to the thread that would carry it out is full or closed.
#[derive(Debug)]
pub struct QueueFull;
