//! A thread that works beside a measurement, and whose failure fails that measurement.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Result, anyhow};

/// A handle to a background thread. Dropping it stops the thread and waits for it.
pub(super) struct BackgroundThread {
    /// The channel carries no message: dropping this end is the signal to stop.
    stop_sender: Option<Sender<()>>,
    handle: Option<JoinHandle<Result<()>>>,
}

impl BackgroundThread {
    pub(super) fn start(job: impl FnOnce(StopSignal) -> Result<()> + Send + 'static) -> Self {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let handle = thread::spawn(|| job(StopSignal(stop_receiver)));

        Self {
            stop_sender: Some(stop_sender),
            handle: Some(handle),
        }
    }

    /// Stops the thread, waits for it, and returns its result. A second call does nothing.
    pub(super) fn stop(&mut self) -> Result<()> {
        drop(self.stop_sender.take());

        let Some(handle) = self.handle.take() else {
            return Ok(());
        };
        handle
            .join()
            .map_err(|_| anyhow!("a background thread panicked"))?
    }
}

impl Drop for BackgroundThread {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// The signal by which a background thread learns that it should return.
pub(super) struct StopSignal(Receiver<()>);

/// The reason why a background thread's sleep ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wakeup {
    Deadline,
    Stopped,
}

impl StopSignal {
    /// Sleeps until the deadline, or until the thread is asked to stop.
    pub(super) fn sleep_until(&self, deadline: Instant) -> Wakeup {
        let timeout = deadline.saturating_duration_since(Instant::now());

        match self.0.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Wakeup::Deadline,
            Ok(()) | Err(RecvTimeoutError::Disconnected) => Wakeup::Stopped,
        }
    }
}
