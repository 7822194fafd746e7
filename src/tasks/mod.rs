//! Keeps each caller's tasks its own.
//!
//! Agents see one credential, the proxy's, so without this every caller could read and cancel
//! every other's work.

mod ledger;
mod listing;

pub use ledger::{Denial, Ledger};
pub use listing::{page_token, query, stub};
