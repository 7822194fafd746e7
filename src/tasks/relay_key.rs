//! The key in the URL that an agent posts notifications to. Whoever knows it can post, so it is
//! never echoed: some agents quote their input in errors and results.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
use serde_json::value::RawValue;

use crate::a2a::{Error, ProtocolError};
use crate::access::Memory;
use crate::config::{Address, Config};

pub const RELAY_PATH: &str = "/hooks/";
const PREFIX: &str = "lgh_";
/// The prefix and 8 digits are left as they are, and tell whose key it was.
const PUBLIC_BYTES: usize = PREFIX.len() + 8;
const SECRET_BYTES: usize = 32;

static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(PREFIX));

pub(super) fn generate() -> Result<String, ProtocolError> {
    Ok(format!("{PREFIX}{:08x}{}", fastrand::u32(..), super::unguessable_id()?))
}

pub(super) fn url(key: &str, config: &Config) -> String {
    let base = config.webhooks.callback_base_url.as_ref().map_or(&config.public_url, |url| &url.0);
    format!("{base}{RELAY_PATH}{key}")
}

/// Where a hub's own relay URL leads for a proxy that is linked to it: to that hub, whatever host it names.
pub fn at_hub(url: &str, hub: &Address) -> Option<Address> {
    let (_, key) = url.rsplit_once(RELAY_PATH)?;
    let is_key = key.strip_prefix(PREFIX)?.bytes().all(|digit| digit.is_ascii_hexdigit());
    hub.join(&format!("{RELAY_PATH}{key}")).filter(|_| is_key)
}

pub fn is_relay_url(text: &str, config: &Config) -> bool {
    text.contains(PREFIX) || text.starts_with(&url("", config))
}

/// Whether it was redacted or not.
pub fn is_url_of(text: &str, key: &str) -> bool {
    key.get(..PUBLIC_BYTES).is_some_and(|public| text.contains(public))
}

/// Overwrites every key and keeps the length, so JSON and protobuf both stay valid. `memory` counts the copy.
pub fn redact(bytes: Bytes, memory: impl FnOnce() -> Memory) -> Bytes {
    let is_key = |at: &usize| {
        bytes
            .get(at + PREFIX.len()..at + PUBLIC_BYTES + SECRET_BYTES)
            .is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    let mut keys = FINDER.find_iter(&bytes).filter(is_key).peekable();
    if keys.peek().is_none() {
        return bytes;
    }
    let (mut copy, mut memory) = (bytes.to_vec(), memory());
    for at in keys {
        copy[at + PUBLIC_BYTES..][..SECRET_BYTES].fill(b'*');
        // Some writers of JSON escape each slash.
        if let Some(path) = ["hooks/", r"hooks\/"].into_iter().find(|path| bytes[..at].ends_with(path.as_bytes())) {
            copy[at - path.len()..][.."hooks".len()].fill(b'*');
        }
    }
    memory.force(copy.len());
    memory.attach(copy)
}

/// For one that came without a body, as gRPC's do.
pub fn redact_error(mut error: Error) -> Error {
    let redact =
        |text: &str| String::from_utf8(redact(text.to_owned().into(), Memory::default).into()).unwrap_or_default();
    error.message = redact(&error.message);
    error.data = error.data.and_then(|data| RawValue::from_string(redact(data.get())).ok());
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_wherever_it_stands_and_nothing_else_changes() {
        let (key, mut random) = (generate().unwrap(), fastrand::Rng::with_seed(4));
        let parts = [
            &*key,
            "/hooks/",
            r"\/hooks\/",
            "lgh_",
            "lgh_0123",
            "é",
            "\"",
            "https://chat.example/hooks/0123456789abcdef0123456789abcdef ",
        ];
        for _ in 0..2000 {
            let text: String = (0..random.usize(..6)).map(|_| random.choice(parts).unwrap()).collect();
            let redacted = String::from_utf8(redact(text.clone().into(), Memory::default).into()).unwrap();
            assert!(redacted.len() == text.len() && !redacted.contains(&key[PUBLIC_BYTES..]), "{redacted}");
            assert_eq!((redacted != text, is_url_of(&redacted, &key)), (text.contains(&key), text.contains(&key)));
        }
    }
}
