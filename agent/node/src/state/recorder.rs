//! Records the agent's decisions and saves its state, without ever blocking the caller.
//!
//! Each decision goes to the log at once. The journal and the other files of the state folder are
//! written by a thread of their own, and Kubernetes Events by whichever task has subscribed. Both
//! are fed through bounded queues, which drop what does not fit.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use plimsoll_core::{
    decide::{Event, EventSubject, History, SavedState, Severity},
    report::JournalEntry,
};
use tokio::sync::{mpsc as async_mpsc, watch};
use tracing::{info, warn};

use super::folder::StateFolder;

const QUEUE_CAPACITY: usize = 256;
const SAVE_RETRY_DELAY: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A message to the thread that writes the state folder.
enum DiskJob {
    AppendToJournal(JournalEntry),
    SaveState(Box<SavedState>),
    SaveHistory(Arc<History>),
    /// Asks for the folder to be emptied, and for later writes to be dropped.
    WipeAndSuspend,
    /// Ends the effect of [`Self::WipeAndSuspend`].
    Resume,
    /// Asks for a reply once every earlier job is done.
    Flush {
        reply: mpsc::Sender<()>,
    },
}

/// A handle through which any thread can record a decision or save state.
#[derive(Clone)]
pub struct Recorder {
    disk_jobs: mpsc::SyncSender<DiskJob>,
    disk_failure: watch::Receiver<Option<String>>,
    subscriber: Option<async_mpsc::Sender<(Event, EventSubject)>>,
}

impl Recorder {
    /// Starts the thread that writes to `folder`. The thread ends with the last handle.
    pub fn start(folder: StateFolder) -> io::Result<Self> {
        let (disk_jobs, inbox) = mpsc::sync_channel(QUEUE_CAPACITY);
        let (failure_sender, disk_failure) = watch::channel(None);

        let worker = DiskWorker {
            folder,
            inbox,
            is_suspended: false,
            failed_save: None,
            failure: failure_sender,
        };
        thread::Builder::new()
            .name("disk".into())
            .spawn(move || worker.run())?;

        Ok(Self {
            disk_jobs,
            disk_failure,
            subscriber: None,
        })
    }

    /// Returns a channel of the decisions that should become Kubernetes Events. The channel gets
    /// what is recorded through this handle, and through the clones that are made after this call.
    pub fn subscribe(&mut self) -> async_mpsc::Receiver<(Event, EventSubject)> {
        let (subscriber, decisions) = async_mpsc::channel(QUEUE_CAPACITY);
        self.subscriber = Some(subscriber);
        decisions
    }

    /// Sends a decision to the log, the journal and the subscriber. If the disk or the API server
    /// is stuck and its queue is full, the log still has the decision.
    pub fn note(&self, note: Event, topic: EventSubject) {
        info!(action = ?note.reason, calculation = note.calculation, "{note}");

        let mut entry = JournalEntry::new(Timestamp::now(), note.clone());
        if let EventSubject::Pod(pod) = &topic {
            entry.pod = Some(pod.full_name());
        }
        self.enqueue(DiskJob::AppendToJournal(entry));

        // Routine decisions must not fill the queue.
        if let Some(subscriber) = &self.subscriber
            && note.severity != Severity::Routine
        {
            let _ = subscriber.try_send((note, topic));
        }
    }

    /// Queues the state for saving, and returns false if the queue is full.
    pub fn save_state(&self, state: SavedState) -> bool {
        self.enqueue(DiskJob::SaveState(Box::new(state)))
    }

    pub fn save_history(&self, history: Arc<History>) {
        if !history.is_empty() {
            self.enqueue(DiskJob::SaveHistory(history));
        }
    }

    /// Unless `keep` is true, empties the state folder and stops writing to it. A later call with
    /// `keep` resumes the writes.
    pub fn keep_files(&self, keep: bool) {
        let job = if keep {
            DiskJob::Resume
        } else {
            DiskJob::WipeAndSuspend
        };
        self.enqueue(job);
    }

    /// Returns why the latest write to the state folder failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.disk_failure.borrow().clone()
    }

    /// Waits for the queued writes to finish, for a few seconds at most.
    pub fn flush(&self) {
        let (reply, replies) = mpsc::channel();
        let was_queued = self.enqueue(DiskJob::Flush { reply });

        if !was_queued || replies.recv_timeout(FLUSH_TIMEOUT).is_err() {
            warn!("the state folder is too slow; the latest state may not be saved");
        }
    }

    /// Returns false if the job was dropped because the queue is full.
    fn enqueue(&self, job: DiskJob) -> bool {
        self.disk_jobs.try_send(job).is_ok()
    }
}

/// A state that could not be written. The Governor sends each state only once, so the retry is up
/// to the disk thread.
struct FailedSave {
    state: Box<SavedState>,
    retry_at: Instant,
}

/// The state of the thread that writes the state folder.
struct DiskWorker {
    folder: StateFolder,
    inbox: mpsc::Receiver<DiskJob>,
    is_suspended: bool,
    failed_save: Option<FailedSave>,
    failure: watch::Sender<Option<String>>,
}

impl DiskWorker {
    fn run(mut self) {
        while let Some(job) = self.next_job() {
            self.perform(job);
        }
    }

    /// Waits for a job, or until a failed save is due for its retry. Returns `None` once every
    /// [`Recorder`] has been dropped.
    fn next_job(&mut self) -> Option<DiskJob> {
        let Some(failed_save) = self.failed_save.take() else {
            return self.inbox.recv().ok();
        };

        let timeout = failed_save
            .retry_at
            .saturating_duration_since(Instant::now());
        match self.inbox.recv_timeout(timeout) {
            Ok(job) => {
                self.failed_save = Some(failed_save);
                Some(job)
            }
            Err(RecvTimeoutError::Timeout) => Some(DiskJob::SaveState(failed_save.state)),
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }

    fn perform(&mut self, job: DiskJob) {
        match job {
            DiskJob::Flush { reply } => {
                // The caller may have timed out.
                let _ = reply.send(());
            }
            DiskJob::Resume => {
                self.is_suspended = false;
                self.failed_save = None;
            }
            DiskJob::WipeAndSuspend => {
                self.is_suspended = true;
                self.failed_save = None;
                self.publish(self.folder.wipe().context("cannot empty the state folder"));
            }

            DiskJob::AppendToJournal(_) | DiskJob::SaveState(_) | DiskJob::SaveHistory(_)
                if self.is_suspended => {}
            DiskJob::AppendToJournal(entry) => self.publish(self.folder.append_to_journal(&entry)),
            DiskJob::SaveState(state) => self.save_state(state),
            DiskJob::SaveHistory(history) => self.publish(self.folder.save_history(&history)),
        }
    }

    fn save_state(&mut self, state: Box<SavedState>) {
        let result = self.folder.save_state(&state);

        // Either way, this state supersedes any that was waiting for a retry.
        self.failed_save = match result {
            Ok(()) => None,
            Err(_) => Some(FailedSave {
                state,
                retry_at: Instant::now() + SAVE_RETRY_DELAY,
            }),
        };
        self.publish(result);
    }

    /// Makes the result of a write visible through [`Recorder::failure`]. Of several failures in a
    /// row, only the first is logged.
    fn publish(&self, result: Result<()>) {
        let error = result.err().map(|error| format!("{error:#}"));

        let was_failing = self.failure.send_replace(error.clone()).is_some();
        if !was_failing && let Some(error) = error {
            warn!("{error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use plimsoll_core::{decide::EventReason, model::Pod};

    use super::*;

    #[test]
    fn the_journal_names_the_pod_that_an_event_is_attached_to() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().into());
        let recorder = Recorder::start(folder.clone()).unwrap();
        let event = Event::new(EventReason::Evict, "any wording".into());
        let pod = Pod {
            namespace: "shop".into(),
            name: "web".into(),
            ..Pod::default()
        };

        recorder.note(event.clone(), EventSubject::Pod(Arc::new(pod)));
        recorder.note(event, EventSubject::Node);
        recorder.flush();

        let journal = folder.read_journal(2);
        assert_eq!(journal[0].pod.as_deref(), Some("shop/web"));
        assert_eq!(journal[1].pod, None);
    }

    #[test]
    fn a_state_that_could_not_be_written_is_written_once_the_folder_works() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("state");
        fs::write(&path, "a file where the folder should be").unwrap();
        let folder = StateFolder::new(path.clone());
        let recorder = Recorder::start(folder.clone()).unwrap();
        let state = SavedState {
            in_force: true,
            ..SavedState::default()
        };

        assert!(recorder.save_state(state));
        while recorder.failure().is_none() {
            recorder.flush();
        }
        fs::remove_file(&path).unwrap();

        let deadline = Instant::now() + 12 * SAVE_RETRY_DELAY;
        while !folder.load_state().in_force {
            assert!(Instant::now() < deadline, "the state was never written");
            thread::sleep(Duration::from_millis(100));
        }
    }
}
