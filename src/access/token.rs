//! Tokens, which are held only as hashes.

use chrono::{DateTime, Utc};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use crate::config::{Diagnostics, Inputs, Link, Place, Secret};

const HASH_PREFIX: &str = "sha256:";

/// Looking a token up by its hash takes a time that says nothing about the token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TokenHash([u8; 32]);

impl TokenHash {
    pub fn of(token: &[u8]) -> Self {
        Self(Sha256::digest(token).into())
    }

    /// For the calls that come in by a link. No token has it for a hash.
    pub fn of_link(link: &Link) -> Self {
        let Self(mut hash) = Self::of(format!("{} {}", link.name, link.url).as_bytes());
        hash[31] ^= 1;
        Self(hash)
    }

    /// Reads an entry of `tokens`: a token, or `sha256:` and its hash.
    pub(super) fn from_config(entry: &str) -> Result<Self, String> {
        match entry.split_at_checked(HASH_PREFIX.len()) {
            Some((prefix, digits)) if prefix.eq_ignore_ascii_case(HASH_PREFIX) => {
                let mut hash = [0; 32];
                hex::decode_to_slice(digits.trim(), &mut hash).map_err(|_| "`sha256:` needs 64 hex digits")?;
                Ok(Self(hash))
            }
            _ => Ok(Self::of(entry.as_bytes())),
        }
    }

    pub fn to_config(self) -> String {
        format!("{HASH_PREFIX}{}", hex::encode(self.0))
    }

    /// What the log, the history and the commands call it.
    pub fn name(self) -> String {
        hex::encode(self.fingerprint())
    }

    pub fn fingerprint(self) -> [u8; 4] {
        [self.0[0], self.0[1], self.0[2], self.0[3]]
    }
}

/// Each with its expiry. Whatever is wrong with one revokes it.
pub(super) fn read_tokens(
    secrets: &[Secret],
    place: &Place,
    inputs: &mut Inputs,
    mut warnings: Option<&mut Diagnostics>,
) -> Vec<(TokenHash, Option<DateTime<Utc>>)> {
    let mut warn = |message: String, fix| warnings.iter_mut().for_each(|all| all.push(place.says(&message).fix(fix)));
    let mut tokens = Vec::new();
    for (number, secret) in (1..).zip(secrets) {
        for line in secret.resolve_tokens(place.folder(), inputs) {
            match line.and_then(|line| TokenHash::from_config(line.expose_secret())) {
                Ok(hash) => tokens.push((hash, secret.expires)),
                Err(reason) => warn(format!("token {number} is revoked: {reason}"), "restore it, or remove the entry"),
            }
        }
        if secret.expires.is_some_and(|expiry| expiry <= Utc::now()) {
            warn(format!("token {number} has expired"), "remove the entry");
        }
    }
    tokens
}

/// 256 random bits, with a prefix that secret scanners can look for.
pub fn generate_token() -> Result<String, String> {
    Ok(format!("lg_{}", random_hex::<32>()?))
}

pub fn random_hex<const BYTES: usize>() -> Result<String, String> {
    let mut random = [0; BYTES];
    getrandom::fill(&mut random).map_err(|error| format!("the system gave no random bytes: {error}"))?;
    Ok(hex::encode(random))
}
