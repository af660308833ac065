//! Sets up the log on standard error.
//!
//! The subscriber's generic code is compiled into the crate that builds it. In this crate it is
//! among the code that the agent locks in memory.

use std::{
    fmt,
    io::{IsTerminal, stderr},
};

use plimsoll_core::text::escape_control_chars;
use tracing::{Level, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

/// How each line of the log is written.
#[derive(Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts the log, with the messages that are at least as severe as `level`.
pub fn init(level: Level, format: LogFormat) {
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(stderr);
    let layer = match format {
        LogFormat::Text => layer
            .with_ansi(stderr().is_terminal())
            .fmt_fields(debug_fn(write_escaped_field).delimited(" "))
            .boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };

    // The kube crates log each failed request. Their callers report it once, and with the fix.
    let is_debugging = level >= Level::DEBUG;
    let kube_level = if is_debugging {
        LevelFilter::from_level(level)
    } else {
        LevelFilter::OFF
    };
    let filter = Targets::new()
        .with_default(level)
        .with_target("kube_client", kube_level)
        .with_target("kube_runtime", kube_level);

    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
}

/// Writes one field of a log line, escaped so that text from the cluster cannot forge a line.
fn write_escaped_field(
    line: &mut Writer<'_>,
    field: &Field,
    value: &dyn fmt::Debug,
) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    line.write_str(&escape_control_chars(&format!("{value:?}")))
}
