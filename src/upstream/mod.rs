//! One request to one source: its credentials, its wire format and what can go wrong.

mod call;
mod events;
mod exchange;
mod failure;
mod fetch;
mod headers;
mod link;
mod response;

pub use call::{Body, Call, Endpoint};
pub use events::Events;
pub use failure::Failure;
pub use fetch::{Fetched, Validators};
pub use headers::CallerHeaders;
pub use link::{Link, Network};
