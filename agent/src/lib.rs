//! Plimsoll loads a Kubernetes node to its safe line and holds it there.

pub mod policy;
pub mod quantity;
pub mod units;
