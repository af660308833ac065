//! What the suites in `tests/` share. `docs/development.md` says how to run them.

mod cluster;
mod guest;
mod prometheus;
mod promises;
mod released;
mod traces;
mod workload;

pub use cluster::{Cluster, POOL_LABEL};
pub use prometheus::{PrometheusServer, backfill};
pub use promises::{BUDGET_MILLIS, Promises};
pub use released::{has_fields, released_names};
pub use workload::Workload;
