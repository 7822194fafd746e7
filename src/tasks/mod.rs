//! Who owns which task, the tasks that the proxy hosts, and the webhook relay.

mod courier;
mod hosted;
mod ledger;
mod listing;
mod outcome;
mod registration;
mod webhooks;

pub use courier::deliver_forever;
pub use hosted::Hosted;
pub use ledger::{Denial, Ledger, agents_holding};
pub use listing::{page_token, query, stub};
pub use outcome::{Outcome, closing_events, was_unsent};
pub use registration::Registration;
pub use webhooks::{RELAY_PATH, Unaccepted, accept};

use crate::a2a::{Code, Fault};

fn unguessable_id() -> Result<String, Fault> {
    crate::access::random_hex::<16>().map_err(|why| Fault::new(Code::INTERNAL_ERROR, why))
}
