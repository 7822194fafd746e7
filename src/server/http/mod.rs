//! One HTTP request and its response, whatever the route.

pub mod batch;
mod challenge;
pub mod cors;
pub mod exchange;
pub mod forwarded;
pub mod head;
pub mod host;
pub mod http1;
pub mod session;
