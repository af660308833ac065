//! Starts the log, and reports the error that ends a command.

use std::io::{Write, stderr};

use plimsoll_cluster as cluster;
use plimsoll_core::text::escape_control_chars;
use plimsoll_runtime::logging::{self, LogFormat};
use tracing::Level;

use crate::output::Format;

pub(crate) fn init(level: Level, format: Format) {
    let log_format = match format {
        Format::Text => LogFormat::Text,
        Format::Json => LogFormat::Json,
    };
    logging::init(level, log_format);
}

pub(crate) fn report_fatal_error(error: &anyhow::Error, format: Format) {
    for line in cluster::describe_error(error).lines() {
        match format {
            Format::Text => {
                // There is nowhere left to report a failure to write this.
                let _ = writeln!(stderr(), "error: {}", escape_control_chars(line));
            }
            Format::Json => tracing::error!("{line}"),
        }
    }
}
