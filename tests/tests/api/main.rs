//! What needs a real API server and no kubelet. Run it in a lab with `--nodes 0`.

mod autoscaler;
mod confinement;
mod conversion;
mod explain;
mod lab;
mod node_writer;
mod page_access;
mod rebalancing;
mod released;
mod removal;
mod replicas;
mod size_guard;
