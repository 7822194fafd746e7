//! One request to one source: its credentials, its wire format and what can go wrong.

mod answers;
mod call;
mod endpoint;
mod events;
mod exchange;
mod failure;
mod fetch;
mod grpc;
mod headers;
mod link;
mod post;
mod replicas;
mod response;

pub use call::{Answer, Body, Frame, Frames, Sender};
pub use endpoint::{Endpoint, Endpoints};
use events::Events;
pub use failure::Failure;
pub use fetch::{Fetched, Validators};
pub use headers::CallerHeaders;
pub use link::{Link, Network};
pub use post::post;
pub use replicas::Placement;
