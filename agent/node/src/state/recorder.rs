//! Sends each note to the log, the journal and Events, and saves state, without ever blocking.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{info, warn};

use super::store::{Entry, Store};
use plimsoll_core::decide::{Action, History, Note, State, note::Topic};

const QUEUE: usize = 256;
const SAVE_RETRY: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

enum Job {
    Append(Entry),
    Save(Box<State>),
    SaveHistory(Arc<History>),
    Keep(bool),
    Flush(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct Recorder {
    disk: mpsc::SyncSender<Job>,
    failure: watch::Receiver<Option<String>>,
    events: Option<tokio::sync::mpsc::Sender<(Note, Topic)>>,
}

impl Recorder {
    pub fn start(store: Store) -> io::Result<Self> {
        let (disk, jobs) = mpsc::sync_channel(QUEUE);
        let (failed, failure) = watch::channel(None);
        thread::Builder::new()
            .name("disk".into())
            .spawn(move || write(&store, jobs, &failed))?;
        Ok(Self {
            disk,
            failure,
            events: None,
        })
    }

    /// From now on, notes also arrive at the returned channel.
    pub fn subscribe(&mut self) -> tokio::sync::mpsc::Receiver<(Note, Topic)> {
        let (events, notes) = tokio::sync::mpsc::channel(QUEUE);
        self.events = Some(events);
        notes
    }

    /// If the disk or the API server is stuck and its queue is full, the log still has the note.
    pub fn note(&self, note: Note, topic: Topic) {
        info!(action = ?note.action, "{note}");
        let _ = self
            .disk
            .try_send(Job::Append(Entry::new(Timestamp::now(), note.clone())));
        if let Some(events) = self
            .events
            .as_ref()
            .filter(|_| note.action != Action::Quota)
        {
            let _ = events.try_send((note, topic));
        }
    }

    /// Whether it was queued.
    pub fn save(&self, state: State) -> bool {
        self.disk.try_send(Job::Save(Box::new(state))).is_ok()
    }

    pub fn save_shared_history(&self, history: Arc<History>) {
        if !history.is_empty() {
            let _ = self.disk.try_send(Job::SaveHistory(history));
        }
    }

    /// With false, empties the state folder and writes nothing more to it.
    pub fn keep_files(&self, keep: bool) {
        let _ = self.disk.try_send(Job::Keep(keep));
    }

    /// Why the latest write failed.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Waits a moment for the disk to catch up.
    pub fn flush(&self) {
        let (done, outcome) = mpsc::channel();
        let queued = self.disk.try_send(Job::Flush(done)).is_ok();
        if !queued || outcome.recv_timeout(FLUSH_TIMEOUT).is_err() {
            warn!("the state folder is too slow; the latest state may not be saved");
        }
    }
}

fn write(store: &Store, jobs: mpsc::Receiver<Job>, failure: &watch::Sender<Option<String>>) {
    let mut keeping = true;
    // The latest state, while it could not be written. The Governor sends it only once.
    let mut unsaved: Option<(Box<State>, Instant)> = None;
    loop {
        let job = match &unsaved {
            None => jobs.recv().map_err(RecvTimeoutError::from),
            Some((_, due)) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
        };
        let job = match job {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => match unsaved.take() {
                Some((state, _)) => Job::Save(state),
                None => continue,
            },
            Err(RecvTimeoutError::Disconnected) => return,
        };

        let outcome = match job {
            Job::Flush(done) => {
                // The waiter may have given up.
                let _ = done.send(());
                continue;
            }
            Job::Keep(keep) => {
                keeping = keep;
                unsaved = None;
                if keep {
                    continue;
                } else {
                    store.wipe().context("cannot empty the state folder")
                }
            }
            _ if !keeping => continue,
            Job::Append(entry) => store.append(&entry),
            Job::Save(state) => {
                let outcome = store.save(&state);
                unsaved = outcome
                    .is_err()
                    .then(|| (state, Instant::now() + SAVE_RETRY));
                outcome
            }
            Job::SaveHistory(history) => store.save_history(&history),
        };
        let error = outcome.err().map(|error| format!("{error:#}"));
        if let (None, Some(error)) = (failure.send_replace(error.clone()), error) {
            warn!("{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_state_that_could_not_be_written_is_written_once_the_folder_works() {
        let parent = tempfile::tempdir().unwrap();
        let store = Store(parent.path().join("state"));
        fs::write(&store.0, "a file where the folder should be").unwrap();
        let recorder = Recorder::start(store.clone()).unwrap();
        assert!(recorder.save(State {
            in_force: true,
            ..State::default()
        }));
        while recorder.failure().is_none() {
            recorder.flush();
        }

        fs::remove_file(&store.0).unwrap();
        let deadline = Instant::now() + 12 * SAVE_RETRY;
        while !store.load().in_force {
            assert!(Instant::now() < deadline, "the state was never written");
            thread::sleep(Duration::from_millis(100));
        }
    }
}
