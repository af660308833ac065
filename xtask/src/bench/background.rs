//! A thread that works beside a measurement, and whose failure fails it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Result, anyhow};

/// Stops its thread when dropped.
pub(super) struct Background(Option<(Sender<()>, JoinHandle<Result<()>>)>);

/// The thread's way to wait.
pub(super) struct Alarm(Receiver<()>);

impl Alarm {
    /// Sleeps until `time`. False means that the thread should end.
    pub(super) fn reaches(&self, time: Instant) -> bool {
        let wait = time.saturating_duration_since(Instant::now());
        self.0.recv_timeout(wait) == Err(RecvTimeoutError::Timeout)
    }
}

impl Background {
    pub(super) fn start(job: impl FnOnce(Alarm) -> Result<()> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self(Some((sender, thread::spawn(|| job(Alarm(receiver))))))
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        let Some((sender, thread)) = self.0.take() else {
            return Ok(());
        };
        drop(sender);
        thread
            .join()
            .map_err(|_| anyhow!("a background thread panicked"))?
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
