//! Every decision that Plimsoll makes, as a pure function of time, readings and policy.
//!
//! Start at [`Governor::run_turn`], which calls the other modules in order.
//!
//! | module | holds |
//! | --- | --- |
//! | `governor` | The order of a turn, and the traits through which a node is read and changed. |
//! | `input` | The facts that decisions are made from. |
//! | `cpu` | The CPU quota of best-effort pods. |
//! | `size` | The node's amplified allocatable, and its batch resources. |
//! | `pool` | The controller's ratio and reserve for a whole pool. |
//! | `autoscaled_taint` | When an autoscaled node takes no more pods. |
//! | `pressure` | The rules that taint an overloaded node, and evict from it. |
//! | `balance` | The steering and moving of pods away from busy nodes. |
//! | `pods` | CPU burst, the reclaim of page cache, and pods that wait too long for a CPU. |
//! | `budget` | The cluster's limit on evictions. |
//! | `taints` | Which taints are Plimsoll's to set and to clear. |
//! | `node_write` | The order of the requests that write a Node. |
//! | `reason` | The explanation of each decision. |
//! | `size_guard` | When a Node may be let past the admission policy that guards its size. |

mod autoscaled_taint;
mod balance;
pub mod budget;
mod cpu;
mod governor;
pub mod input;
pub mod node_write;
mod pods;
pub mod pool;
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
    cpu::{
        failure::QuotaFailure,
        latency_guard::ContentionSample,
        machine::{LongSliceSupport, MachineProfile},
        throttle::{CpuSignal, Quota, QuotaController, QuotaDecision},
    },
    governor::{
        Governor, TurnOutcome,
        decisions::Decisions,
        driver::{
            Action, CgroupLookup, Clock, Driver, LockOutcome, NodeUpdate, OpenedCgroups, PodClass,
            QueueFull, RootSettings,
        },
        mode::AgentMode,
        observed::ObservedTotals,
        offline::{OfflineGovernor, ReplayedSlot},
        review::Reviewer,
        saved_state::SavedState,
        sensors::{CpuQuery, NoSensors, NodeQuery, PodListing, PodQuery, PodUsageQuery, Sensors},
        status::{Explanations, GovernorStatus, RequestTotals},
        steady_state::SteadyState,
    },
    input::{
        BurstOutcome, CYCLE, ClusterView, CpuLimit, CpuReading, CpusetMems, HeldMemory,
        KernelEvents, LeftoverThrottling, MemoryByPod, MemorySample, NodeReading, NumaNode,
        OnlineWaits, PageCacheSample, Permissions, PodCpuTimes, PodList, PodMemory, PodPinning,
        PodUsage, PodWaits, ReclaimStalls, ResolvedRules, RunQueueWaits, Runtimes, Snapshot, Usage,
        WARM_UP,
    },
    pods::{PodsStatus, burst::Bursts},
    pressure::{
        PressureRules, drain,
        eviction::{EvictionOrder, EvictionOutcome},
        exemption::may_evict,
        victim::{Candidate, MoveLimit},
    },
    reason::{
        CpuLoad, Depletion, Derivation, Event, EventReason, EventSubject, EvictionReason,
        Expression, Leak, LoadSummary, MemoryLimit, MemoryShortage, NodeUse, PressureReason,
        RankedBy, Ranking, RunnerUp, Severity, VictimUsage,
    },
    size::{
        breakdown::SizeBreakdown,
        desired::{AmplifiedSize, DesiredNode, DesiredSize},
        formula::Formula,
        from_totals::{PodTotals, SteadyRatio, ratio_from_totals},
        history::{History, HistorySlot, MAX_WORKLOADS, SLOTS_PER_DAY, SLOTS_PER_WEEK, Series},
        predict::{Prediction, Predictor},
        weekly_sum::DailyPeaks,
    },
};
pub use crate::policy::EvictionCause;
