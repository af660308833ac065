//! Reading, parsing and writing of cgroup control files, given their paths.
//!
//! A control file is one of the files in a cgroup's directory, such as `cpu.max`. Most hold either
//! a single value, or lines of `key value`, which the kernel's documentation calls "flat keyed".

use std::{fs, io::Write, path::Path, str::FromStr};

use super::Error;

pub(super) fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).map_err(|cause| Error::io(path, cause))
}

/// Reads a file that holds a single value.
pub(super) fn read_value<T: FromStr>(path: &Path) -> Result<T, Error> {
    let text = read(path)?;
    parse_first_word(&text).ok_or_else(|| Error::Malformed(path.into()))
}

/// Reads the value of one key from a flat keyed file.
pub(super) fn read_key(path: &Path, key: &str) -> Result<u64, Error> {
    FlatKeyed::read(path)?.require(key)
}

pub(super) fn parse_first_word<T: FromStr>(text: &str) -> Option<T> {
    let word = text.split_whitespace().next()?;
    word.parse().ok()
}

/// Writes to an existing file. The file is never created, so that the error for a cgroup that has
/// been removed is one that [`Error::is_gone`] recognises.
pub(super) fn write(path: &Path, text: &str) -> Result<(), Error> {
    let opened = fs::OpenOptions::new().write(true).open(path);

    // The kernel takes a value whole or not at all. `write_all` would repeat an interrupted write.
    match opened.and_then(|mut file| file.write(text.as_bytes())) {
        Ok(_length) => Ok(()),
        Err(cause) => Err(Error::io(path, cause)),
    }
}

/// The content of a file of `key value` lines, such as `cpu.stat` or `memory.stat`.
pub(super) struct FlatKeyed<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> FlatKeyed<'a> {
    pub(super) fn read(path: &'a Path) -> Result<Self, Error> {
        let text = read(path)?;
        Ok(Self { path, text })
    }

    /// Returns the value of a key that only some kernels have.
    pub(super) fn get(&self, key: &str) -> Option<u64> {
        let mut lines = self.text.lines();
        let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
        value.parse().ok()
    }

    /// Returns the value of a key that every kernel has.
    pub(super) fn require(&self, key: &str) -> Result<u64, Error> {
        self.get(key)
            .ok_or_else(|| Error::Malformed(self.path.into()))
    }
}
