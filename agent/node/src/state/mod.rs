//! The state folder: what the agent keeps on its node's disk, so that it outlives a restart.
//!
//! [`StateFolder`] reads and writes the files. The running agent writes only through [`Recorder`],
//! which keeps a slow disk from blocking it.

mod folder;
mod recorder;

pub use folder::StateFolder;
pub use recorder::Recorder;
