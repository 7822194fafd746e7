//! Pairing codes, and the tokens that they were traded for. Only hashes are kept.

use serde::{Deserialize, Serialize};

pub(super) const MAX_PAIRINGS: usize = 10_000;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Pairing {
    /// Public: the operator revokes by it.
    pub id: String,
    pub caller: String,
    /// Of the code, and once that is redeemed of the token.
    pub hash: String,
    pub is_redeemed: bool,
    /// In seconds: when the code expires, or when it was redeemed.
    pub at: i64,
    /// What the other side calls itself.
    pub device: Option<String>,
}

pub enum PairingStep {
    Offer(Pairing),
    /// Takes the place of the offer with its id, if that has neither expired nor been redeemed.
    Redeem(Pairing),
    Revoke {
        id: String,
    },
}
