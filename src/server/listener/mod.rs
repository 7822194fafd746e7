//! Sockets and connections.

pub mod connection;
pub mod http2;
pub mod requests;
pub mod service;
pub mod sockets;
pub mod tls;
