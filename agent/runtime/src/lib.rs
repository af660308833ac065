//! What every long-running Plimsoll process needs: a clock, an HTTP server with metrics, the
//! handling of signals, and a log for failures that repeat.

pub mod clock;
mod failures;
pub mod serve;

pub use failures::FailureLog;
