//! Logs and metrics.

pub mod log;
mod metrics;
mod record;

pub use metrics::{Metrics, SourceHealth};
pub use record::{Record, RequestId};

/// Escapes whatever in someone else's text could drive a terminal or start a new log line.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '"' | '\'' | '\\' => out.push(letter),
            _ => out.extend(letter.escape_debug()),
        }
    }
    out
}
