//! The state folder: what the agent keeps on its node's disk, so that it outlives a restart.
//!
//! [`StateFolder`] reads and writes the files. The running agent writes only through [`Recorder`],
//! which keeps a slow disk from blocking it.

mod folder;
mod journal_entry;
mod recorder;

pub use folder::StateFolder;
pub use journal_entry::JournalEntry;
pub use recorder::Recorder;
