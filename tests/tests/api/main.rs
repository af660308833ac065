//! What needs a real API server and no kubelet. Run it in a lab with `--nodes 0`.

mod lab;
mod removal;
mod replicas;
mod size_guard;
