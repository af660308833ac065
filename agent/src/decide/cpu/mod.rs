//! Best-effort CPU: the quota, which is decided on every wake-up.

mod demand;
mod guard;
mod ledger;
pub mod machine;
mod patience;
pub mod throttle;
