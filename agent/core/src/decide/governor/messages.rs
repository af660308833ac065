//! What goes into the Governor, and what comes out.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use plimsoll_common::Band;

use super::state::State;
use crate::{
    decide::{
        budget::Grant,
        cpu::{machine::Machine, throttle::Quota},
        input::{
            BurstOutcome, Cache, Confinements, Leftover, MemorySample, News, NodeReading, PodList,
            PodTimes, PodUsage, PodsMemory, View,
        },
        pods::burst::Bursts,
        pressure::eviction::{EvictionOrder, EvictionOutcome},
        reason::{Event, EventSubject},
        size::{
            desired::DesiredNode,
            history::{History, Series},
        },
    },
    model::{Bytes, Millicores, Moment, Node, Pod, Taint, Workload},
    policy::EvictionCause,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub now: Moment,
    /// It can jump, so it only dates things.
    pub wall: Timestamp,
}

pub enum Input {
    /// Begins a turn: at the time asked for, on an alert of the kernel, and after a new view.
    Wake,
    /// Begins the last turn.
    Stop,
    View(Arc<View>),
    /// What other nodes have seen of a workload.
    History(Workload, Series),
    /// The cgroups have been found, at the start or anew, with any quota that is Plimsoll's.
    Opened(Machine, Option<Millicores>),
    /// Why they cannot be found any more.
    Lost(String),
    Claimed {
        contested: bool,
        leftover: Option<Leftover>,
    },
    /// Whether the best-effort root can be in the idle class, which may show only once it is tried.
    RootIdles(bool),
    /// With the online pods' mean wait, if it was asked for.
    Cpu(News, Option<Duration>),
    Memory(MemorySample, Confinements),
    Held(PodsMemory),
    Node(NodeReading),
    Pods(Vec<PodUsage>),
    Cache(Cache),
    Times(Vec<(Arc<Pod>, PodTimes)>),
    /// One for each [`Output::Burst`].
    Burst(BurstOutcome),
    /// Whether the cgroups hold something of Plimsoll's, and when to set the quota again.
    Enforced(bool, Option<Moment>),
    /// One for each [`Output::Reserve`].
    Reserved(Grant),
    /// One for each [`Output::Evict`].
    Evicted(EvictionCause, EvictionOutcome),
    NotSaved,
}

/// Each is answered by the [`Input`] of its name, before the next poll. With no answer, the
/// reading is absent.
pub enum Want {
    /// Once a second, with the pods' records and their wait against this target.
    Cpu {
        tick: Option<Option<Duration>>,
    },
    Memory,
    Held,
    Node(NodeWant),
    Cache,
    Times(Vec<Arc<Pod>>),
    /// Each pod's CPU use, its memory if it is marked, and that by NUMA node if `by_numa`.
    Pods {
        pods: Vec<(Arc<Pod>, bool)>,
        by_numa: bool,
    },
}

pub struct NodeWant {
    /// Work out each pod's use since the last cycle, and read each class's memory.
    pub ends_cycle: bool,
    pub cpu: bool,
    pub swap: bool,
    pub numa: bool,
    pub pinned: Vec<Arc<Pod>>,
    /// List the pods by their cgroups; if true, with the requests that their weights imply.
    pub pods: Option<bool>,
}

pub enum Output {
    Read(Want),
    /// See that the cgroups are still there, and take charge of them if true.
    Claim(bool),
    /// Set the quota, and the root's idle class where that is known.
    Throttle(Quota, Option<bool>),
    /// Have the kernel wake the agent when online demand leaves this band.
    Watch(Band),
    /// Give the best-effort ones among these pods their class.
    Classify(PodList, PodClass),
    /// Give these pods their CPU burst, and take it from any other that was given one.
    Burst(Bursts),
    /// Take this much of the best-effort pods' page cache.
    Reclaim(Bytes),
    /// Take the quota and the idle class away; if true, wait until that has been done.
    Lift(bool),
    /// Take away whatever any agent has set.
    Scrub,
    /// A node that is short of memory would drop the agent's code, just when it is needed.
    LockMemory,
    /// Only the latest counts. Absent where the Node is another agent's to write.
    Update(Option<Box<NodeUpdate>>),
    /// Ask the budget's leave for one of the candidates.
    Reserve(EvictionOrder),
    Evict(EvictionOrder),
    Event(Event, EventSubject),
    Save(Box<State>),
    SaveHistory(Arc<History>),
    /// With false, empty the state folder and write nothing more to it.
    KeepFiles(bool),
    /// The status is worth publishing.
    Report,
}

/// An intent, the Node that it was decided for, and the taints that it may clear there.
#[derive(Clone)]
pub struct NodeUpdate {
    pub node: Node,
    pub intent: DesiredNode,
    pub claimed: BTreeSet<Taint>,
}

/// What the policy and the node's other pods mean for one best-effort pod.
#[derive(Clone, Copy, Debug)]
pub struct PodClass {
    pub idle: bool,
    /// No system pod is best-effort, so the root may be idle.
    pub root_allowed: bool,
    pub batch: bool,
}
