//! Tests that need a real API server, but no kubelet. Run them in a lab with `--nodes 0`.
//!
//! The tests play the kubelets, and run the real controller and agent as processes of the host. To
//! "amplify" a node is to publish more allocatable CPU or memory than it really has.

mod amplification;
mod assess;
mod autoscaler;
mod confinement;
mod conversion;
mod explain;
mod lab;
mod node_writer;
mod overcommit;
mod page_access;
mod rebalancing;
mod released;
mod removal;
mod replicas;
mod size_guard;
mod support;
