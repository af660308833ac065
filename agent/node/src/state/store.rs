//! The state folder: what must outlive a restart, and the journal of decisions.
//!
//! The agent works without it. Each format carries a version.

use std::{
    fs::{self, File, TryLockError::WouldBlock},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::warn;

use plimsoll_core::decide::{History, Note, State};

const VERSION: u32 = 1;
const STATE: &str = "state.json";
const HISTORY: &str = "history.json";
/// The older half of the journal, then the newer.
const JOURNAL: [&str; 2] = ["journal.1.jsonl", "journal.jsonl"];
const JOURNAL_HALF_BYTES: u64 = 512 << 10;
const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

/// One line of the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    version: u32,
    pub time: Timestamp,
    #[serde(flatten)]
    pub note: Note,
}

impl Entry {
    pub fn new(time: Timestamp, note: Note) -> Self {
        Self {
            version: VERSION,
            time,
            note,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store(pub PathBuf);

impl Store {
    /// Marks the folder as an agent's, until the file is dropped or the process dies.
    pub fn occupy(&self) -> Option<File> {
        let folder = fs::create_dir_all(&self.0)
            .and_then(|()| File::open(&self.0))
            .ok()?;
        folder.try_lock_shared().ok().map(|()| folder)
    }

    pub fn is_occupied(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| matches!(folder.try_lock(), Err(WouldBlock)))
    }

    pub fn load(&self) -> State {
        self.load_file(STATE)
    }

    pub fn save(&self, state: &State) -> Result<()> {
        self.replace_file(STATE, state)
    }

    pub fn load_history(&self) -> History {
        self.load_file(HISTORY)
    }

    pub fn save_history(&self, history: &History) -> Result<()> {
        self.replace_file(HISTORY, history)
    }

    /// A file that cannot be used is set aside, and the agent starts afresh.
    fn load_file<T: Default + DeserializeOwned>(&self, name: &str) -> T {
        let path = self.0.join(name);
        if !path.exists() {
            return T::default();
        }
        let parse = || -> Result<T> {
            let file: Versioned<T> = serde_json::from_slice(&read(&path)?)?;
            let version = file.version;
            ensure!(
                version == VERSION,
                "it has version {version}, from a newer release"
            );
            Ok(file.state)
        };
        parse().unwrap_or_else(|error| {
            let aside = path.with_extension("json.damaged");
            let fate = if fs::rename(&path, &aside).is_ok() {
                "set aside"
            } else {
                "ignored"
            };
            warn!("{} is {fate}: {error}", path.display());
            T::default()
        })
    }

    /// Replaces the file in one step.
    fn replace_file(&self, name: &str, state: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join(format!("{name}.new")));
        let write = || -> Result<()> {
            fs::create_dir_all(&self.0)?;
            let mut file = io::BufWriter::new(File::create(&draft)?);
            serde_json::to_writer(
                &mut file,
                &Versioned {
                    version: VERSION,
                    state,
                },
            )?;
            file.into_inner()?.sync_all()?;
            Ok(fs::rename(&draft, &path)?)
        };
        write().with_context(|| unwritable(&path))
    }

    pub fn append(&self, entry: &Entry) -> Result<()> {
        let [older, newer] = JOURNAL.map(|name| self.0.join(name));
        let write = || -> Result<()> {
            fs::create_dir_all(&self.0)?;
            if fs::metadata(&newer).is_ok_and(|file| file.len() >= JOURNAL_HALF_BYTES) {
                fs::rename(&newer, &older)?;
            }
            // The break comes first, so that a line torn by a crash spoils no other.
            let line = format!("\n{}", serde_json::to_string(entry)?);
            let mut file = File::options().create(true).append(true).open(&newer)?;
            Ok(file.write_all(line.as_bytes())?)
        };
        write().with_context(|| unwritable(&newer))
    }

    /// Removes every file of Plimsoll's, and nothing else.
    pub fn wipe(&self) -> io::Result<()> {
        let copies = |name| ["", ".new", ".damaged"].map(|ending| format!("{name}{ending}"));
        let copies = [STATE, HISTORY].into_iter().flat_map(copies);
        copies
            .chain(JOURNAL.map(String::from))
            .try_for_each(|name| match fs::remove_file(self.0.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            })
    }

    /// The journal's latest entries, oldest first, without any torn line.
    pub fn journal(&self, most: usize) -> Vec<Entry> {
        let halves = JOURNAL.map(|name| read(&self.0.join(name)).unwrap_or_default());
        let lines = halves
            .iter()
            .flat_map(|half| half.split(|byte| *byte == b'\n'));
        let mut latest: Vec<_> = lines
            .rev()
            .flat_map(serde_json::from_slice)
            .take(most)
            .collect();
        latest.reverse();
        latest
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn unwritable(path: &Path) -> String {
    format!(
        "cannot write {}; give --state-dir a writable folder with free space",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use plimsoll_core::{
        decide::{Action, Cause, Slot},
        model::{Resource, Taint},
    };

    fn store() -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().into());
        (folder, store)
    }

    #[test]
    fn what_is_saved_loads_again_and_history_keeps_its_units() {
        let (folder, store) = store();
        let history = r#"{"version":1,"state":[[{"namespace":"a","kind":"Job","name":"b"},
            {"cpu":{"2":[0,251]},"memory":{"2":[1,65]}}]]}"#;
        fs::write(folder.path().join(HISTORY), history).unwrap();
        let (history, workload) = (store.load_history(), "a/Job/b".parse().unwrap());
        let at = |slot| Resource::ALL.map(|each| history.at(&workload, each, Slot(slot)));
        assert_eq!(
            [at(576), at(577)],
            [[None, Some(0.0)], [Some(250.0), Some(67_108_864.0)]]
        );
        let halted = [(Cause::Watermark, Timestamp::UNIX_EPOCH)].into();
        let state = State {
            halted,
            taints: Some([Taint::Load].into()),
            ..State::default()
        };
        store
            .save(&state)
            .and_then(|()| store.save_history(&history))
            .unwrap();
        assert_eq!((store.load(), store.load_history()), (state, history));
    }

    #[test]
    fn a_damaged_file_is_set_aside() {
        let (folder, store) = store();
        for name in [STATE, HISTORY] {
            fs::write(folder.path().join(name), "{\"version\":1,\"sta").unwrap();
        }
        assert_eq!((store.load(), store.load_history()), Default::default());
        for name in ["state.json.damaged", "history.json.damaged"] {
            assert!(folder.path().join(name).exists());
        }
    }

    #[test]
    fn the_journal_is_bounded_and_survives_a_torn_line() {
        let (folder, store) = store();
        fs::write(folder.path().join(JOURNAL[1]), "{\"version\":1,\"ti").unwrap();
        let entry = |n| {
            Entry::new(
                Timestamp::UNIX_EPOCH,
                Note::new(Action::Quota, format!("{n:10000}")),
            )
        };
        store.append(&entry(0)).unwrap();
        assert_eq!(store.journal(9), [entry(0)]);
        (1..=300).for_each(|n| store.append(&entry(n)).unwrap());
        let kept = store.journal(usize::MAX);
        assert!((50..=105).contains(&kept.len()), "{}", kept.len());
        assert_eq!(store.journal(2), [entry(299), entry(300)]);
    }
}
