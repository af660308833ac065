//! Turns CRDs, the ConfigMap and files into one [`NodePolicy`]. Foreign schemas end here.

mod kind;
mod rules;

pub use kind::*;
pub use rules::*;
