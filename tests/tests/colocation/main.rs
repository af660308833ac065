//! Tests of colocation on a real node: best-effort pods run on what online pods leave unused.
//!
//! They cover the idle class, the long slice, batch resources, and Volcano's form of the policy.

mod batch;
mod idle_class;
mod long_slice;
