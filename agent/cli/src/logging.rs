//! Sets up the log on standard error, and reports the error that ends a command.

use std::{
    fmt,
    io::{IsTerminal, Write, stderr},
};

use plimsoll_cluster as cluster;
use plimsoll_core::text::escape_control_chars;
use tracing::{Level, field::Field, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::format::{Writer, debug_fn},
    prelude::*,
};

use crate::output::Format;

pub(crate) fn init(level: Level, format: Format) {
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(stderr);
    let layer = match format {
        Format::Text => layer
            .with_ansi(stderr().is_terminal())
            .fmt_fields(debug_fn(write_escaped_field).delimited(" "))
            .boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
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
