//! What HTTP/1.1 is in both directions. `httparse` reads the heads.

pub mod hop;
mod reader;

pub use reader::{BodyEnd, Framing, ReadError, Reader};
