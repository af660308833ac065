//! The checks of the seven promises.
//!
//! | promise | module |
//! | --- | --- |
//! | 1. The agent never harms the node. | `no_harm` |
//! | 2. Not knowing never adds load. | `missing_readings` |
//! | 3. It evicts only what policy allows. | `policy_limits` |
//! | 4. Bad policy changes nothing. | `stays_in_force` |
//! | 5. Throttling goes on while the API server is away. | `stays_in_force` |
//! | 6. Every action is explained. | `explanations`, with `sums` |
//! | 7. It can be stopped, and it leaves cleanly. | `clean_exit` |
//!
//! Where the model itself would fail a pod, it reports promise 1 on the spot. What a release leaves
//! behind is checked by `Environment::check_release_left_nothing`, and the eviction budget by
//! `SimBudget::check_was_kept`.

mod clean_exit;
mod explanations;
mod missing_readings;
mod no_harm;
mod policy_limits;
mod stays_in_force;
mod sums;

pub(super) use self::{
    explanations::Journal, no_harm::check_requests_fit, policy_limits::may_evict,
};
