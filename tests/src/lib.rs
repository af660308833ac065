//! What the suites in `tests/` share. `docs/development.md` says how to run them.

mod api_lab;
mod autoscaler;
mod cluster;
mod guest;
mod host_process;
mod injector;
mod length;
mod prometheus;
mod promises;
mod released;
mod traces;
mod workload;

pub use api_lab::ApiLab;
pub use cluster::{Cluster, POOL_LABEL};
pub use host_process::HostProcess;
pub use injector::Injector;
pub use length::is_long_run;
pub use prometheus::{PrometheusServer, backfill, backfill_cluster};
pub use promises::{BUDGET_MILLIS, Promises};
pub use released::{has_fields, released_names};
pub use workload::Workload;
