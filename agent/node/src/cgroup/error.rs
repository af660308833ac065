//! The error type of all cgroup operations.

use std::{
    io,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

/// A failure to find a cgroup, or to read or write one of its control files.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: its content is not what the kernel documents", .0.display())]
    Malformed(PathBuf),
    #[error(
        "{}: the cgroup uses more than its limit; the agent goes on reclaiming its page cache",
        .0.display()
    )]
    StillReclaiming(PathBuf),
    #[error("cannot start a timer: {0}; raise the agent's RLIMIT_SIGPENDING")]
    NoTimer(io::Error),
    #[error("the {0} cgroup controller is not mounted; mount the host's /sys/fs/cgroup")]
    NoController(&'static str),
    #[error(
        "no kubepods cgroup is under {}; start kubelet, or name it with --kubepods",
        .0.display()
    )]
    NoTree(PathBuf),
    #[error("{} is not a kubepods tree; create it, with a besteffort cgroup inside", .0.display())]
    NotATree(PathBuf),
}

impl Error {
    pub(super) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io {
            path: path.into(),
            cause,
        }
    }

    /// Whether the cgroup has been removed, which happens to pods' cgroups all the time.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.errno(), Some(Errno::NOENT | Errno::NODEV))
    }

    /// Whether the kernel rejected the value that was written.
    pub(crate) fn is_refused(&self) -> bool {
        self.errno() == Some(Errno::INVAL)
    }

    /// Whether a signal cut the write short.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.errno() == Some(Errno::INTR)
    }

    fn errno(&self) -> Option<Errno> {
        match self {
            Self::Io { cause, .. } => Errno::from_io_error(cause),
            _ => None,
        }
    }
}
