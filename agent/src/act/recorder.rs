//! Sends each note to the log, the journal and Events, and saves state, without ever blocking.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use tracing::{info, warn};

use crate::{
    decide::{Action, History, Note},
    model::Pod,
    store::{Entry, State, Store},
};

const QUEUE: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// What a note is about, besides the node.
pub enum Topic {
    Node,
    Pod(Arc<Pod>),
}

enum Job {
    Append(Entry),
    Save(Box<State>),
    SaveHistory(History),
    Flush(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct Recorder {
    disk: mpsc::SyncSender<Job>,
    events: Option<tokio::sync::mpsc::Sender<(Note, Topic)>>,
}

impl Recorder {
    pub fn start(store: Store) -> io::Result<Self> {
        let (disk, jobs) = mpsc::sync_channel(QUEUE);
        thread::Builder::new().name("disk".into()).spawn(move || write(&store, jobs))?;
        Ok(Self { disk, events: None })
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
        let _ = self.disk.try_send(Job::Append(Entry::new(Timestamp::now(), note.clone())));
        if let Some(events) = self.events.as_ref().filter(|_| note.action != Action::Quota) {
            let _ = events.try_send((note, topic));
        }
    }

    /// Whether it was queued.
    pub fn save(&self, state: State) -> bool {
        self.disk.try_send(Job::Save(Box::new(state))).is_ok()
    }

    pub fn save_history(&self, history: &History) {
        if !history.is_empty() {
            let _ = self.disk.try_send(Job::SaveHistory(history.clone()));
        }
    }

    /// Waits a moment for the disk to catch up.
    pub fn flush(&self) {
        let (done, outcome) = mpsc::channel();
        if self.disk.try_send(Job::Flush(done)).is_err()
            || outcome.recv_timeout(FLUSH_TIMEOUT).is_err()
        {
            warn!("the state folder is too slow; the latest state may not be saved");
        }
    }
}

fn write(store: &Store, jobs: mpsc::Receiver<Job>) {
    let mut failing = false;
    for job in jobs {
        let outcome = match job {
            Job::Append(entry) => store.append(&entry),
            Job::Save(state) => store.save(&state),
            Job::SaveHistory(history) => store.save_history(&history),
            Job::Flush(done) => done.send(()).map_err(Into::into),
        };
        if let Some(error) = outcome.as_ref().err().filter(|_| !failing) {
            warn!("{error:#}");
        }
        failing = outcome.is_err();
    }
}
