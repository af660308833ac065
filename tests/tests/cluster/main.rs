//! The main job in the lab, with the DaemonSet from `deploy/`.

mod actions;
mod kernel;
mod promises;
