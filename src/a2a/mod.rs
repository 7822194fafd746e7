//! The A2A protocol: operations, errors, cards and framing. No I/O.

pub mod card;
mod error;
pub mod json;
pub mod jsonrpc;
mod operation;
mod params;
pub mod rest;
pub mod sse;

pub use error::{Code, ErrorInfo, Fault};
pub use operation::{Operation, Version};
pub use params::Subjects;

/// A call or card that has passed this many proxies goes no further.
pub const MAX_HOPS: usize = 8;
