//! The main job in the lab, with the DaemonSet from `deploy/`.

mod actions;
mod control_plane;
mod kernel;
mod promises;
mod readings;
