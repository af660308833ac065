//! The CPU quota of best-effort pods, which is decided on every wake-up of the agent.
//!
//! *Online* pods are the Guaranteed and Burstable ones. BestEffort pods get the CPU that those
//! leave, through a quota on the cgroup that holds them all. One reading goes this way:
//!
//! 1. The program in `ebpf/src/cpu` adds up the online pods' runtime. It wakes the agent when their
//!    demand leaves the *band*, a range around the agent's last estimate. A quiet node is read once
//!    a second. `Sensor::kernel_events` in `plimsoll-node` reads the totals, and the Governor's
//!    `QuotaLoop` brings them here.
//! 2. [`demand`] turns the runtime into a new estimate, and gives the band around it.
//!    [`burst_tolerance`] keeps short bursts from crossing that band again and again.
//! 3. [`target`] works out what is left for best-effort pods. It also subtracts the runtime that
//!    the kernel reports late ([`late_runtime`]) and the time that the hypervisor takes
//!    ([`steal`]), and applies the cap of the [`latency_guard`].
//! 4. [`throttle`] moves the quota toward that target: down at once, and up in steps. It cuts
//!    deeper while the [`ledger`] shows that best-effort pods have used more than they were
//!    allowed.
//! 5. The Governor passes the quota to `Driver::throttle`. On a real node, that has the `Enforcer`
//!    of `plimsoll-node` write it to `cpu.max`, in `CgroupWriter::write_root_quota`.
//!
//! Throughout, `real` is the node's allocatable CPU as kubelet computes it, and not the larger one
//! that an overcommitted Node shows to the scheduler.

mod burst_tolerance;
mod demand;
pub(crate) mod failure;
pub(crate) mod late_runtime;
pub(crate) mod latency_guard;
mod ledger;
pub(crate) mod machine;
pub(crate) mod steal;
pub(crate) mod target;
pub(crate) mod throttle;
