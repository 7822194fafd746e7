//! A reply, or one step of a stream.

use bytes::Bytes;

use crate::a2a::Error;

#[derive(Clone)]
pub enum Frame {
    /// JSON, or a protobuf message.
    Message(Bytes),
    /// A server-sent event as it was written.
    Event(Bytes),
    /// gRPC's errors are not in a message.
    Status(Error),
}

impl Frame {
    pub fn bytes(&self) -> usize {
        if let Self::Message(bytes) | Self::Event(bytes) = self { bytes.len() } else { 0 }
    }
}
