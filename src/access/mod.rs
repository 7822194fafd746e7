//! Who is calling, and how much they may use.

mod account;
mod accounts;
mod address;
mod buffer;
mod callers;
mod claims;
mod identity;
mod jwt;
mod keyring;
mod limiter;
mod links;
mod lockout;
mod offload;
mod pairing;
mod throttle;
mod token;

pub use account::{Account, Memory, Overflow, SearchesWaiting};
pub use accounts::Accounts;
pub use buffer::{Buffer, SMALL_REQUEST_BYTES};
pub use callers::{Callers, Standing};
pub use identity::{AuthError, Identity};
pub use jwt::Issuers;
pub use keyring::Keyring;
pub use limiter::{Bucket, Limiter, Limiters, Permits};
pub use links::{LinkTokens, link_pairing, paired_peer};
pub use offload::{is_small, offload, on_worker};
pub use pairing::{PairingError, Pairings, name_pairing, offer, pairing_event};
pub use token::{TokenHash, generate_token, random_hex};
