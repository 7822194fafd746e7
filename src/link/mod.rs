//! The link by which a deployment that nobody can dial joins a hub: HTTP/2, inside a WebSocket that it opens itself.
//!
//! The hub is the HTTP/2 client. It knows the other end as a [`Peer`], and that end knows it as a [`Hub`].

mod fleet;
mod http2;
mod hub;
mod peer;
mod peers;
mod pipe;
mod relay;
mod socket;
mod state;

pub use fleet::share_links;
pub use http2::{Reply, SendError, UNSENT, explain, server};
pub use hub::{DialFailure, Dialled, Hub, PATH};
pub use peer::Peer;
pub use peers::Peers;
pub use socket::{Notice, Notices, Socket};
pub use state::State;
