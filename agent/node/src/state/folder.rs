//! The files in the state folder, and their formats.
//!
//! The folder holds the Governor's saved state, the workloads' usage history, and the *journal*, a
//! bounded log of decisions with one JSON object on each line. Each format carries a version. The
//! agent also works without the folder, so a file that cannot be read never stops it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{
    decide::{History, SavedState},
    report::JournalEntry,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::warn;

const FORMAT_VERSION: u32 = 1;

const STATE_FILE: &str = "state.json";
const HISTORY_FILE: &str = "history.json";
/// The suffix of a file that is being written, until it is renamed into place.
const DRAFT_SUFFIX: &str = ".new";
/// The suffix of a file that was set aside because it could not be loaded.
const DAMAGED_SUFFIX: &str = ".damaged";

const JOURNAL_FILE: &str = "journal.jsonl";
/// The older half of the journal. Each rotation replaces it with [`JOURNAL_FILE`].
const ROTATED_JOURNAL_FILE: &str = "journal.1.jsonl";
const JOURNAL_ROTATION_BYTES: u64 = 512 << 10;

/// No more than this is read of any file.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The outer object of the state file and of the history file.
#[derive(Serialize, Deserialize)]
struct VersionedFile<T> {
    version: u32,
    #[serde(rename = "state")]
    content: T,
}

/// The folder that `--state-dir` names. The folder is created when it is first needed.
#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Takes a shared `flock` on the folder, to show that an agent is using it. The lock lasts
    /// until the returned file is dropped or the process dies.
    pub fn mark_in_use(&self) -> Option<File> {
        fs::create_dir_all(&self.path).ok()?;
        let folder = File::open(&self.path).ok()?;
        folder.try_lock_shared().ok()?;
        Some(folder)
    }

    /// Whether a running agent has called [`Self::mark_in_use`].
    pub fn is_in_use(&self) -> bool {
        let Ok(folder) = File::open(&self.path) else {
            return false;
        };
        matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
    }

    pub fn load_state(&self) -> SavedState {
        self.load_or_default(STATE_FILE)
    }

    pub(super) fn save_state(&self, state: &SavedState) -> Result<()> {
        self.save(STATE_FILE, state)
    }

    pub fn load_history(&self) -> History {
        self.load_or_default(HISTORY_FILE)
    }

    pub(super) fn save_history(&self, history: &History) -> Result<()> {
        self.save(HISTORY_FILE, history)
    }

    /// Returns the journal's latest `limit` entries, oldest first. Unreadable lines are skipped.
    pub fn read_journal(&self, limit: usize) -> Vec<JournalEntry> {
        let files = [ROTATED_JOURNAL_FILE, JOURNAL_FILE]
            .map(|name| read_bounded(&self.path.join(name)).unwrap_or_default());
        let lines = files
            .iter()
            .flat_map(|bytes| bytes.split(|byte| *byte == b'\n'));

        // Go from the end, so that only the entries that are wanted get parsed.
        let mut entries: Vec<JournalEntry> = lines
            .rev()
            .filter_map(|line| serde_json::from_slice(line).ok())
            .take(limit)
            .collect();
        entries.reverse();
        entries
    }

    pub(super) fn append_to_journal(&self, entry: &JournalEntry) -> Result<()> {
        let path = self.path.join(JOURNAL_FILE);
        self.rotate_and_append(&path, entry)
            .with_context(|| write_failure_message(&path))
    }

    /// Removes every file of Plimsoll's from the folder, and nothing else.
    pub fn wipe(&self) -> io::Result<()> {
        for name in [STATE_FILE, HISTORY_FILE] {
            remove_if_present(&self.path.join(name))?;
            remove_if_present(&self.path_with_suffix(name, DRAFT_SUFFIX))?;
            remove_if_present(&self.path_with_suffix(name, DAMAGED_SUFFIX))?;
        }
        for name in [ROTATED_JOURNAL_FILE, JOURNAL_FILE] {
            remove_if_present(&self.path.join(name))?;
        }
        Ok(())
    }

    /// Loads a file. A file that cannot be used is set aside, and the agent starts afresh.
    fn load_or_default<T: Default + DeserializeOwned>(&self, name: &str) -> T {
        let path = self.path.join(name);
        if !path.exists() {
            return T::default();
        }

        match read_versioned(&path) {
            Ok(content) => content,
            Err(error) => {
                let fate = match fs::rename(&path, self.path_with_suffix(name, DAMAGED_SUFFIX)) {
                    Ok(()) => "set aside",
                    Err(_) => "ignored",
                };
                warn!("{} is {fate}: {error}", path.display());
                T::default()
            }
        }
    }

    fn save(&self, name: &str, content: &impl Serialize) -> Result<()> {
        self.replace_atomically(name, content)
            .with_context(|| write_failure_message(&self.path.join(name)))
    }

    /// Writes a draft and renames it into place, so that a crash never leaves a partial file.
    fn replace_atomically(&self, name: &str, content: &impl Serialize) -> Result<()> {
        fs::create_dir_all(&self.path)?;

        let draft_path = self.path_with_suffix(name, DRAFT_SUFFIX);
        let mut draft = BufWriter::new(File::create(&draft_path)?);
        let versioned = VersionedFile {
            version: FORMAT_VERSION,
            content,
        };
        serde_json::to_writer(&mut draft, &versioned)?;
        draft.into_inner()?.sync_all()?;

        fs::rename(&draft_path, self.path.join(name))?;
        Ok(())
    }

    fn rotate_and_append(&self, journal_path: &Path, entry: &JournalEntry) -> Result<()> {
        fs::create_dir_all(&self.path)?;

        if fs::metadata(journal_path).is_ok_and(|file| file.len() >= JOURNAL_ROTATION_BYTES) {
            fs::rename(journal_path, self.path.join(ROTATED_JOURNAL_FILE))?;
        }

        // The line break comes first, so that a line torn by a crash cannot spoil the next one.
        let line = format!("\n{}", serde_json::to_string(entry)?);
        let mut journal = File::options()
            .create(true)
            .append(true)
            .open(journal_path)?;
        journal.write_all(line.as_bytes())?;
        Ok(())
    }

    fn path_with_suffix(&self, name: &str, suffix: &str) -> PathBuf {
        self.path.join(format!("{name}{suffix}"))
    }
}

fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let VersionedFile { version, content } = serde_json::from_slice(&read_bounded(path)?)?;
    ensure!(
        version == FORMAT_VERSION,
        "it has version {version}, from a newer release"
    );
    Ok(content)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn write_failure_message(path: &Path) -> String {
    format!(
        "cannot write {}; give --state-dir a writable folder with free space",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use plimsoll_core::{
        decide::{Event, EventReason, EvictionCause, HistorySlot},
        model::{Resource, Taint},
    };

    use super::*;

    /// The history of one workload, in the first two slots of day 2. Each number is one more than
    /// the millicores or the MiB, and 0 means no reading.
    const STORED_HISTORY: &str = r#"{"version":1,"state":[[
        {"namespace":"a","kind":"Job","name":"b"},
        {"cpu":{"2":[0,251]},"memory":{"2":[1,65]}}
    ]]}"#;
    const FIRST_SLOT: HistorySlot = HistorySlot(576);
    const SECOND_SLOT: HistorySlot = HistorySlot(577);

    /// Makes an entry of about 10 kB, so that a few dozen fill a journal file.
    fn large_entry(number: u32) -> JournalEntry {
        let note = Event::new(EventReason::Quota, format!("{number:10000}"));
        JournalEntry::new(Timestamp::UNIX_EPOCH, note)
    }

    #[test]
    fn a_stored_history_loads_in_millicores_and_bytes() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().into());
        fs::write(dir.path().join(HISTORY_FILE), STORED_HISTORY).unwrap();

        let history = folder.load_history();

        let workload = "a/Job/b".parse().unwrap();
        let usage = |resource, slot| history.at(&workload, resource, slot);
        assert_eq!(usage(Resource::Cpu, FIRST_SLOT), None);
        assert_eq!(usage(Resource::Memory, FIRST_SLOT), Some(0.0));
        assert_eq!(usage(Resource::Cpu, SECOND_SLOT), Some(250.0));
        assert_eq!(usage(Resource::Memory, SECOND_SLOT), Some(67_108_864.0));
    }

    #[test]
    fn what_is_saved_loads_again() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().into());
        fs::write(dir.path().join(HISTORY_FILE), STORED_HISTORY).unwrap();
        let history = folder.load_history();
        let state = SavedState {
            halted: [(EvictionCause::Watermark, Timestamp::UNIX_EPOCH)].into(),
            taints: Some([Taint::Load].into()),
            ..SavedState::default()
        };

        folder.save_state(&state).unwrap();
        folder.save_history(&history).unwrap();

        assert_eq!(folder.load_state(), state);
        assert_eq!(folder.load_history(), history);
    }

    #[test]
    fn a_damaged_file_is_set_aside() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().into());
        for name in [STATE_FILE, HISTORY_FILE] {
            fs::write(dir.path().join(name), r#"{"version":1,"sta"#).unwrap();
        }

        assert_eq!(folder.load_state(), SavedState::default());
        assert_eq!(folder.load_history(), History::default());

        assert!(dir.path().join("state.json.damaged").exists());
        assert!(dir.path().join("history.json.damaged").exists());
    }

    #[test]
    fn the_journal_survives_a_torn_line_and_stays_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().into());
        fs::write(dir.path().join(JOURNAL_FILE), r#"{"version":1,"ti"#).unwrap();

        folder.append_to_journal(&large_entry(0)).unwrap();
        assert_eq!(folder.read_journal(9), [large_entry(0)]);

        for number in 1..=300 {
            folder.append_to_journal(&large_entry(number)).unwrap();
        }

        // What is kept is between one and two full files.
        let kept = folder.read_journal(usize::MAX).len();
        assert!((50..=105).contains(&kept), "{kept}");
        assert_eq!(folder.read_journal(2), [large_entry(299), large_entry(300)]);
    }
}
