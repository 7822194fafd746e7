//! Repairs of what agents and clients really send. Each is keyed on what is on the wire, and is made
//! only where that has one clear meaning.
//!
//! `check.rs` says whether a result needs any. One that needs none passes as its own bytes.

mod check;
mod error;
mod pieces;
mod request;
mod result;
mod stack_trace;
mod stream;
mod surrogates;

pub(super) use check::is_correct;
pub use error::{explanation, is_keep_alive, is_no_route, read_error};
pub(super) use request::{complete_message, complete_request};
pub(super) use result::{complete_result, tag_result};
pub use stack_trace::drop_stack_trace;
pub use stream::{Event, StreamKind, StreamRepair};
