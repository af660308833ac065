//! The progress bar of an assessment that takes long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use plimsoll_core::text::escape_control_chars;

/// A run that is over sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);
/// The positions on the bar.
const LENGTH: u64 = 1000;
const TEMPLATE: &str = "{msg:40!} [{bar:30}] {percent:>3}%";

/// A bar on standard error, which is drawn only if that is a terminal and is cleared when dropped.
pub(super) struct Progress {
    bar: ProgressBar,
    started: Instant,
}

impl Progress {
    pub(super) fn new() -> Self {
        let style =
            ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::new(LENGTH).with_style(style.progress_chars("=> ")),
            started: Instant::now(),
        }
    }

    /// Shows that this share of `task` is done.
    pub(super) fn show(&self, task: &str, done: f64) {
        if self.started.elapsed() < DELAY {
            return;
        }
        self.bar.set_message(escape_control_chars(task));
        self.bar
            .update(|state| state.set_pos((done * LENGTH as f64) as u64));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
