//! One request to one source: its credentials, its wire format and what can go wrong.

mod answer;
mod auth;
mod balance;
mod client;
mod endpoint;
mod error;
mod events;
mod fetch;
mod frame;
mod grpc;
mod headers;
mod http1;
mod in_flight;
mod network;
mod questions;
mod replica;
mod response;
mod sender;
mod service;
mod source;
mod transport;

pub use answer::{Answer, Body, Frames};
pub use auth::issuer::fetch_keys;
pub use balance::Placement;
pub use client::HttpClient;
pub use endpoint::{Endpoint, Endpoints};
pub use error::{Fault, Progress, UpstreamError};
use events::Events;
pub use fetch::{Fetched, Validators};
pub use frame::Frame;
pub use headers::CallerHeaders;
#[cfg(any(test, fuzzing))]
pub use http1::response::read_head;
pub use in_flight::MessageHold;
pub use network::Network;
pub use sender::Sender;
pub use service::Service;
pub use source::{Upstream, explain};
