//! The log: one line per event on standard error, as text or JSON.
//!
//! Text that others wrote goes into string fields, which both formats escape, and never into
//! an event's message.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::{Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// Past this many unwritten lines, new ones are dropped rather than stalling calls.
const MAX_QUEUED_LINES: usize = 16_384;

static JSON: AtomicBool = AtomicBool::new(false);

/// Starts logging. Dropping the guard writes out what is still queued.
pub fn start() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).finish(std::io::stderr());
    let text = fmt::layer().with_target(false).with_writer(writer.clone());
    let json = fmt::layer().json().flatten_event(true).with_target(false).with_writer(writer);
    // Only our own events: libraries quote raw requests, tokens included, in theirs.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    // An embedding program may have installed its own subscriber, which then serves.
    let _ = tracing_subscriber::registry()
        .with(ours)
        .with(text.with_filter(dynamic_filter_fn(|_, _| !JSON.load(Relaxed))))
        .with(json.with_filter(dynamic_filter_fn(|_, _| JSON.load(Relaxed))))
        .try_init();
    guard
}

pub fn use_json(json: bool) {
    JSON.store(json, Relaxed);
}
