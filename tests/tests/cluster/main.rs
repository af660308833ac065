//! Tests of Plimsoll's main features on one real node, with the DaemonSet from `deploy/`.

mod actions;
mod batch;
mod control_plane;
mod kernel;
mod promises;
mod readings;
