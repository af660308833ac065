//! What the agent and the controller both need to run as services: HTTP, metrics and signals.

pub mod http;
mod metrics;

use std::io;

pub use metrics::{Labels, Page};
use tokio::signal::unix::{SignalKind, signal};

/// Listens from this call on. The future completes on SIGTERM or SIGINT.
pub fn shutdown() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
