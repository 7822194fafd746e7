//! The one path of a call. It knows no transport.
//!
//! [`authenticate`] → [`admit`] → (the route decodes the body) → [`decide`] → [`reserve`] → [`run`].
//! Each step returns a value that only it can make and that the next one needs, so none can be skipped.

mod action;
mod actions;
mod admit;
mod announce;
mod approvals;
mod authenticate;
mod cancels;
mod cards;
mod client;
mod collect;
mod decide;
mod error;
mod events;
mod holds;
mod notify;
mod parse;
mod probe;
mod quota;
mod quotes;
mod relay;
mod release;
mod report;
mod reserve;
mod response;
mod rewrite;
mod runner;
mod send_error;
mod timers;
mod translator;

pub use admit::{Addressee, Admitted, Decoded, Intent, admit, refuse_foreign_page};
pub use approvals::{Inbox, Pending, Verdict, decide_on, inbox};
pub use authenticate::{Principal, authenticate, authenticate_link, count_unauthenticated};
pub use cancels::cancel_forever;
pub use cards::{card, find};
pub use collect::{Failure, run_to_task};
pub use decide::{IDEMPOTENCY_KEY, decide};
pub use error::{ProxyError, Reason};
pub use holds::watch_holds;
pub use notify::Notifier;
pub use probe::probe;
pub use relay::Relay;
pub use reserve::{Reserved, reserve};
pub use response::{Content, Response};
pub use runner::{end_stream, run};
pub use timers::{IdleTimer, lazy_timeout};
pub use translator::ResponseItem;
