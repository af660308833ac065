//! `plimsoll replay`: runs the agent's prediction over a trace, as if its workloads were one node's
//! pods. This module also reads traces for `assess`.

pub mod chart;
mod run;
mod sample;
mod summary;
mod timeline;
mod trace;

pub(crate) use self::{run::traced_pod, timeline::Run};
pub use self::{
    run::{ReplayStep, ResourceStep, TRACED, run},
    sample::UsageSample,
    summary::ReplaySummary,
    timeline::{PodTimeline, RequestChange},
    trace::{MAX_SAMPLES, TracedWorkload, UsageTrace, WorkloadLimit},
};
