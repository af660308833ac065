//! The names and labels by which tests find Kubernetes objects, and a reader for lists of them.

use serde_json::Value;

/// The namespace in which the lab installs the chart.
pub const NAMESPACE: &str = "plimsoll-system";

/// The label selector for the agents' pods in [`NAMESPACE`].
pub const AGENT_SELECTOR: &str = "app.kubernetes.io/component=agent";

/// The label selector for the controller's pods in [`NAMESPACE`].
pub const CONTROLLER_SELECTOR: &str = "app.kubernetes.io/component=controller";

/// The controller's Deployment, as kubectl's arguments.
pub const CONTROLLER_DEPLOYMENT: &str = "deployment plimsoll-controller -n plimsoll-system";

/// The `AdminQoSConfiguration` of `tests/examples/pressure-eviction.yaml`, as kubectl's arguments.
pub const EVICTION_POLICY: &str = "aqc katalyst-config -n katalyst-system";

/// The key of the taint that keeps new pods off a node that is past its stop line or overfull.
pub const LOAD_TAINT: &str = "plimsoll.dev/load";

/// The key of the taint that the eviction policy sets under CPU pressure.
pub const CPU_PRESSURE_TAINT: &str = "node.katalyst.kubewharf.io/SystemCPU";

/// The key of the taint that the eviction policy sets under memory pressure.
pub const MEMORY_PRESSURE_TAINT: &str = "node.katalyst.kubewharf.io/MemoryPressure";

/// The Node label by which a `NodeOvercommitConfig` selects its nodes.
pub const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";

/// The value of [`POOL_LABEL`] that every node has at the start of a test.
pub(crate) const TEST_POOL: &str = "test-pool";

/// Returns the objects of a Kubernetes List, such as `kubectl get pods -o json` prints.
pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}
