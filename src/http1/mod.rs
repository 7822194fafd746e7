//! What HTTP/1.1 is in both directions. `httparse` reads the heads.

pub mod hop;
mod reader;

pub use reader::{BodyEnd, Framing, ReadError, Reader};

/// A larger body is not worth copying to save a write.
pub const MAX_JOINED_BYTES: usize = 16 << 10;
