//! Best-effort CPU: the quota, which is decided on every wake-up.

mod demand;
pub(crate) mod enforcement;
mod guard;
pub(crate) mod late;
mod ledger;
pub(crate) mod machine;
mod patience;
pub(crate) mod steal;
pub(crate) mod throttle;
