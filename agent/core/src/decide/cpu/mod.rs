//! Best-effort CPU: the quota, which is decided on every wake-up.

mod demand;
pub mod enforcement;
mod guard;
pub mod late;
mod ledger;
pub mod machine;
mod patience;
pub mod steal;
pub mod throttle;
