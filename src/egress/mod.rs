//! Address rules, DNS, and the only code that dials.
//!
//! A connection needs [`AllowedAddrs`], which only a [`Guard`] makes.

mod descriptors;
mod dial;
mod dns;
mod guard;
mod http2;
mod pool;
mod ranges;
mod tls;
mod tunnel;
mod verifier;
mod webhook;

pub use descriptors::Descriptor;
pub use dial::{DialError, Dialer};
pub use dns::Dns;
pub use guard::{AllowedAddrs, Denied, Guard};
pub use http2::Http2;
pub use pool::{Connection, Stream};
pub use ranges::looks_internal;
pub use tls::{ClientTls, SystemRoots};
pub use tunnel::OutboundProxy;
pub use webhook::check_webhook;
