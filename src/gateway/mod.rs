//! The steps of a call, in order. They know no transport.
//!
//! [`recognize`] → [`admit`] → (the server reads the body) → [`parse`] → [`authorize`] →
//! [`forward`]. Each returns the value that the next one needs, so none can be skipped.

mod admit;
mod alarm;
mod approval;
mod authorize;
mod cards;
mod crossing;
mod execute;
mod forward;
mod host;
mod list;
mod parse;
mod recognize;
mod refusal;
mod relay;
mod response;
mod rewrite;
mod trip;
mod webhooks;

pub use admit::{Target, admit};
pub use alarm::Alarm;
pub use authorize::{Permit, authorize};
pub use cards::{card, find};
pub use crossing::Piece;
pub use forward::forward;
pub use parse::{Call, parse};
pub use recognize::{Visitor, count_stranger, recognize};
pub use refusal::{Reason, Refusal};
pub use relay::Relay;
pub use response::{Content, Response};
