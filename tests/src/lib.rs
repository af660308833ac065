//! What the suites in `tests/` share. `docs/development.md` says how to run them.

mod cluster;
mod guest;
mod prometheus;
mod traces;
mod workload;

pub use cluster::{Cluster, POOL_LABEL};
pub use prometheus::{PrometheusServer, backfill};
pub use workload::Workload;
