//! Support code that the test suites in `tests/` share.
//!
//! Most suites run against the *lab*: a real Kubernetes control plane in a network namespace of the
//! host, with each node in a virtual machine, called a *guest*. A test begins with
//! [`Cluster::clean`] if it needs guests, or with [`ApiLab::installed`] if the control plane is
//! enough. `docs/development.md` says how to run the suites.

mod api_lab;
mod audit;
mod autoscaler;
mod cluster;
mod guest;
mod host_process;
mod injector;
mod leftovers;
mod long_run;
mod objects;
mod pools;
mod prometheus;
mod promises;
mod released;
mod workload;

pub use api_lab::ApiLab;
pub use cluster::Cluster;
pub use guest::{MIB, QuotaFile};
pub use host_process::HostProcess;
pub use injector::Injector;
pub use long_run::is_long_run;
pub use objects::{
    AGENT_SELECTOR, CONTROLLER_DEPLOYMENT, CONTROLLER_SELECTOR, CPU_PRESSURE_TAINT,
    EVICTION_POLICY, LOAD_TAINT, MEMORY_PRESSURE_TAINT, NAMESPACE, POOL_LABEL, items,
};
pub use prometheus::{PodHistory, PrometheusServer, backfill, backfill_cluster, import_samples};
pub use promises::{BUDGET_MILLIS, Promises};
pub use released::{has_fields, released_names};
pub use workload::Workload;
