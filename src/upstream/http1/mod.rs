//! The HTTP/1.1 client.

pub mod request;
pub mod response;
