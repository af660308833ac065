//! Every decision, as a pure function of time, observations and policy.
//!
//! The `Governor` is the door. Behind it, `size`, `cpu`, `pressure`, `balance` and `pods` each govern
//! one thing.

mod balance;
mod budget;
mod cpu;
mod governor;
pub mod input;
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
        heat::{Heat, Movable},
        moves::scopes as move_scopes,
        rebalancer::{Choice, Heats, Rebalancer},
    },
    budget::{
        slots,
        standing::{Grant, Waiting},
    },
    cpu::{enforcement::QuotaFailure, machine::Machine},
    governor::{
        Governor,
        messages::{self, Clock, Input, Intended, NodeWant, Output, Want},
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
    reason::note,
    size::amplify::Breakdown,
};
pub use self::{
    cpu::throttle::{CpuSignal, Quota, QuotaDecision, Throttle},
    governor::decisions::Decisions,
    input::{CYCLE, HeldMemory, MemorySample, NumaNode, PodUse, Snapshot, Usage},
    pressure::{
        drain,
        eviction::{EvictionOrder, EvictionOutcome},
        victim::Candidate,
    },
    reason::note::{Action, Note},
    size::{
        formula::Formula,
        history::{DAY, History, MAX_WORKLOADS, Series, Slot, WEEK},
        intent::{Amplified, NodeIntent, SizeIntent},
        predict::{Prediction, Predictor},
    },
};
pub use self::{governor::review::Reviewer, input::Permissions};
pub use crate::policy::{EvictionCause, EvictionCause as Cause};
