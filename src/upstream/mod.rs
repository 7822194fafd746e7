//! One request to one source: its credentials, its wire format and what can go wrong.

mod answers;
mod call;
mod credentials;
mod endpoint;
mod events;
mod exchange;
mod failure;
mod fetch;
mod grpc;
mod headers;
mod issuer;
mod link;
mod network;
mod oauth;
mod plain;
mod replicas;
mod response;
mod service;

pub use call::{Answer, Body, Frame, Frames, Sender};
pub use endpoint::{Endpoint, Endpoints};
use events::Events;
pub use failure::Failure;
pub use fetch::{Fetched, Validators};
pub use headers::CallerHeaders;
pub use issuer::fetch_keys;
pub use link::{Link, explain};
pub use network::Network;
pub use plain::Plain;
pub use replicas::Placement;
#[cfg(any(test, fuzzing))]
pub use response::Reader;
pub use service::Service;
