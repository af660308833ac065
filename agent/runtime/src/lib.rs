//! What every long-running Plimsoll process needs: a clock, an HTTP server and a log of failures.

pub mod clock;
mod failures;
pub mod serve;

pub use failures::FailureLog;
