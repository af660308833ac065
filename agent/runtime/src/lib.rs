//! What every long-running Plimsoll process needs: a clock, an HTTP server with metrics, the
//! handling of signals, and a log that does not repeat failures.

pub mod clock;
mod failures;
pub mod logging;
pub mod serve;

pub use failures::FailureLog;
