//! Who owns which task, the tasks that the proxy hosts or holds, and the webhook relay.

mod attempt;
mod chat;
mod delivery;
mod holds;
mod hosted;
mod listing;
mod mappings;
mod notification;
mod outcome;
mod ownership;
mod recorder;
mod registration;
mod relay_key;

pub use attempt::{Attempt, AttemptError, Attempts};
pub use chat::{Chats, Delivery, Repeats, Sent, Turn};
pub use delivery::{Route, deliver_forever};
pub use holds::{Claim, Holds};
pub use hosted::{Hosted, HostedTask, LoadError, Run};
pub use listing::{page_token, query, stub};
pub use mappings::Mappings;
pub use notification::read as read_notification;
pub use outcome::{Outcome, closing_events};
pub use ownership::{OwnershipError, TaskOwnership, agents_holding};
pub use recorder::{Recorder, Withheld};
pub use registration::{Registration, settings, shown};
pub use relay_key::{RELAY_PATH, at_hub, is_relay_url, is_url_of, redact, redact_error};

use crate::a2a::{Code, ProtocolError};

pub fn unguessable_id() -> Result<String, ProtocolError> {
    crate::access::random_hex::<16>().map_err(|why| ProtocolError::new(Code::INTERNAL_ERROR, why))
}
