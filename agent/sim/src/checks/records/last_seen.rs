//! When each condition that the checks depend on last held.
//!
//! Most checks give the agent time to react, which they count from one of these moments.

use plimsoll_core::model::Moment;

/// The latest moment at which each condition held.
#[derive(Default)]
pub(crate) struct LastSeen {
    /// The agent was running.
    pub alive: Moment,
    /// The agent was running, and could read the node.
    pub had_readings: Moment,
    /// The agent was dead, or lacked some reading.
    pub impaired: Moment,
    /// The API server was down or flaky.
    pub disconnected: Moment,
    /// The agent started or heard of a new plan, or had yet to hear of the node's real size.
    pub grace_began: Moment,
    /// The node had the taint of Volcano's watermarks.
    pub offline_evicting: Moment,
    /// Best-effort work made online pods wait.
    pub contended: Moment,
    /// The eviction budget told the agent to wait.
    pub told_to_wait: Moment,
    /// The wall clock was set.
    pub clock_jump: Moment,
    /// Any of the pods' totals changed.
    pub pods_changed: Moment,
    pub cpu_demand_changed: Moment,
    /// There was no CPU overload that an eviction could relieve.
    pub no_cpu_overload: Moment,
    /// The quota was not below its budget, as it is while overuse is paid back.
    pub full_quota: Moment,
    /// No system pod was in the idle class, or the agent could not know of it.
    pub no_idle_system_pod: Moment,
    /// Nothing held best-effort pods back.
    pub unthrottled: Moment,
}
