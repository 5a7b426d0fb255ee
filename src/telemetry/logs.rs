//! Logs go to stderr, as text or as one JSON object to a line.

use std::fmt;
use std::io::{IsTerminal, stderr};

use tracing::field::Field;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::base::text::escaped;
use crate::config::{Log, LogFormat};

pub fn start(settings: Log) {
    let layer = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let layer = match settings.format {
        LogFormat::Text => layer
            .with_ansi(stderr().is_terminal())
            .fmt_fields(debug_fn(field).delimited(" "))
            .boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // Libraries log frames and logins, and every error of theirs reaches us anyway.
    let ours = Targets::new().with_target("binsweep", settings.level);
    tracing_subscriber::registry().with(layer.with_filter(ours)).init();
}

/// Whatever a value holds, it stays on its line.
fn field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    let value = escaped(&format!("{value:?}"), &[]);
    if field.name() == "message" { line.write_str(&value) } else { write!(line, "{field}={value}") }
}
