//! The A2A protocol: operations, errors, cards, dialects and framing. No I/O.
//!
//! All dialects meet in one model, the JSON of A2A 1.0.

mod binding;
pub mod card;
mod dialect;
mod error;
pub mod json;
mod model;
mod operation;
pub mod repair;
mod stream;

pub use binding::{Binding, Dialect};
pub use dialect::outbound::Outbound;
pub use dialect::reply::{Reply, write_result};
pub use dialect::request::{Inbound, ReplyFormat, Request};
pub use dialect::{chat, grpc, jsonrpc, notification, rest, swarmclaw, task_api};
pub use error::{Code, Error, ProtocolError, Rpc};
pub use model::answer::{Answer, Shown};
pub use model::id_map::{IdMap, IdPair};
pub use model::list_filter::ListFilter;
pub use model::preview::{Field, preview, visible};
pub use model::refs::RequestRefs;
pub use model::state::State;
pub use model::task_update::TaskUpdate;
pub use model::text;
pub use operation::{Operation, Version};
pub use stream::aggregator::Aggregator;
pub use stream::sse;

/// A call or card that has passed this many proxies goes no further.
pub const MAX_HOPS: usize = 8;
