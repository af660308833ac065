//! Tests of the Governor as a whole: what it is told, and what it asks its driver to do.

mod evictions;
mod guards;
mod node;
mod ownership;
mod review;
mod throttling;

pub(super) use node::amplified;
