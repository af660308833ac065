//! Every decision, as a pure function of time, observations and policy.
//!
//! The `Governor` is the door. Behind it, `size`, `cpu`, `pressure`, `balance` and `pods` each govern
//! one thing.

mod balance;
pub mod budget;
mod cpu;
mod governor;
pub mod input;
pub mod node_write;
mod pods;
mod pressure;
mod reason;
mod size;
pub mod size_guard;
mod taints;
#[cfg(test)]
mod tests;

pub use self::{
    balance::{
        load::{MovablePod, NodeLoad},
        moves::move_scopes,
        rebalancer::{MoveOption, NoMove, NodeLoads, Rebalancer},
    },
    budget::{Grant, Waiting},
    cpu::{enforcement::QuotaFailure, machine::Machine},
    governor::{
        Governor,
        messages::{self, Clock, Input, NodeUpdate, NodeWant, Output, Want},
        observed::ObservedTotals,
        permit::Mode,
        state::State,
        status::{Reasons, Status},
    },
    input::{
        BurstOutcome, Cache, Confinements, CpuLimit, Leftover, NodeReading, PodList, PodMemory,
        PodTimes, PodsMemory, Rules, View,
    },
    pods::{PodsStatus, burst::Bursts},
    pressure::PressureRules,
};
pub use self::{
    cpu::throttle::{CpuSignal, Quota, QuotaDecision, Throttle},
    governor::decisions::Decisions,
    input::{CYCLE, HeldMemory, MemorySample, NumaNode, PodUsage, Snapshot, Usage},
    pressure::{
        drain,
        eviction::{EvictionOrder, EvictionOutcome},
        victim::Candidate,
    },
    reason::{
        CpuLoad, Depletion, Derivation, Event, EventReason, EventSubject, EvictionReason,
        Expression, Leak, LoadSummary, MemoryLimit, MemoryShortage, NodeUse, PressureReason,
        RankedBy, Ranking, RunnerUp, VictimUsage,
    },
    size::{
        breakdown::SizeBreakdown,
        desired::{AmplifiedSize, DesiredNode, DesiredSize},
        formula::Formula,
        history::{History, HistorySlot, MAX_WORKLOADS, SLOTS_PER_DAY, SLOTS_PER_WEEK, Series},
        predict::{Prediction, Predictor},
    },
};
pub use self::{governor::review::Reviewer, input::Permissions};
pub use crate::policy::EvictionCause;
