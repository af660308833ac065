//! The kubepods tree: where it is, and its files on cgroup v1 and v2.

mod bandwidth;
mod cpuset;
mod knob;
mod mounts;
mod reclaim;
mod stats;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
};

pub use cpuset::Cpus;
pub use knob::{Knob, Shares};
pub use mounts::{Hierarchy, Mounts};
pub use stats::Memory;
pub use tree::{Driver, PodCgroup, Tree};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: its content is not what the kernel documents", .0.display())]
    Malformed(PathBuf),
    #[error("the {0} cgroup controller is not mounted; mount the host's /sys/fs/cgroup")]
    NoController(&'static str),
    #[error("no kubepods cgroup is under {}; start kubelet, or name it with --kubepods", .0.display())]
    NoTree(PathBuf),
    #[error("{} is no kubepods tree; create it, with a besteffort cgroup inside", .0.display())]
    NotATree(PathBuf),
}

impl Error {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            path: path.into(),
            cause,
        }
    }

    fn errno(&self) -> Option<rustix::io::Errno> {
        match self {
            Self::Io { cause, .. } => rustix::io::Errno::from_io_error(cause),
            _ => None,
        }
    }

    /// The cgroup was removed meanwhile, as pods' cgroups are all the time.
    pub fn is_gone(&self) -> bool {
        matches!(
            self.errno(),
            Some(rustix::io::Errno::NOENT | rustix::io::Errno::NODEV)
        )
    }

    /// The kernel refused the value.
    pub fn is_refused(&self) -> bool {
        self.errno() == Some(rustix::io::Errno::INVAL)
    }
}

/// A cgroup's path below any of the mounts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Under the systemd driver, this is also its unit's name.
    pub fn name(&self) -> &str {
        self.0
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default()
    }
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(Error::at(path))
}

/// The first word of a file.
fn read_value<T: FromStr>(path: &Path) -> Result<T, Error> {
    let value = read(path)?
        .split_whitespace()
        .next()
        .and_then(|word| word.parse().ok());
    value.ok_or_else(|| Error::Malformed(path.into()))
}

/// The values of `keys` in a file of `key value` lines.
fn read_keys<const N: usize>(path: &Path, keys: [&str; N]) -> Result<[u64; N], Error> {
    let text = read(path)?;
    let mut values = [0; N];
    for (key, value) in keys.into_iter().zip(&mut values) {
        *value = value_of(&text, key).ok_or(Error::Malformed(path.into()))?;
    }
    Ok(values)
}

fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?
        .parse()
        .ok()
}
