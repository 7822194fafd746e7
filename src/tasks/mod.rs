//! Who owns which task, the tasks that the proxy hosts, and the webhook relay.

mod attempt;
mod chat;
mod delivery;
mod hosted;
mod listing;
mod notification;
mod outcome;
mod ownership;
mod recorder;
mod registration;
mod relay_key;

pub use attempt::{Attempt, AttemptError, Attempts};
pub use chat::{Chats, Turn};
pub use delivery::{Route, deliver_forever};
pub use hosted::{Hosted, HostedTask, LoadError, Run};
pub use listing::{page_token, query, stub};
pub use notification::read as read_notification;
pub use outcome::{Outcome, closing_events};
pub use ownership::{OwnershipError, TaskOwnership, agents_holding};
pub use recorder::{Recorder, Withheld};
pub use registration::{Registration, shown};
pub use relay_key::{RELAY_PATH, is_relay_url, is_url_of, redact, redact_error};

use crate::a2a::{Code, ProtocolError};

pub fn unguessable_id() -> Result<String, ProtocolError> {
    crate::access::random_hex::<16>().map_err(|why| ProtocolError::new(Code::INTERNAL_ERROR, why))
}
