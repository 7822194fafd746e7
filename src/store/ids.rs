//! The ids that callers and agents choose, in the forms in which they are stored.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

pub const MAX_ID_BYTES: usize = 1024;

/// One that is short enough to have a record.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct TaskId(pub(super) Arc<str>);

/// A digest of a context's id. It is the same for every spelling that some agent takes for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContextKey(pub(super) i64);

/// Of a `messageId`. It is compared only among those of one task or context, or those in flight.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Hash, Serialize)]
pub struct MessageDigest(pub(super) [u8; 4]);

/// Names a send that waits for approval, and the task and context that the proxy gives it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "String", try_from = "String")]
pub struct HeldId(pub(super) [u8; 16]);

impl HeldId {
    /// By it, other calls are spared a look in the records.
    pub const PREFIX: &str = "held-";

    pub fn random() -> Result<Self, String> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| format!("the system gave no random bytes: {error}"))?;
        Ok(Self(bytes))
    }

    pub fn parse(id: &str) -> Option<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(id.strip_prefix(Self::PREFIX)?, &mut bytes).ok()?;
        Some(Self(bytes)).filter(|it| *it.task_id() == *id)
    }

    pub fn task_id(self) -> TaskId {
        TaskId(String::from(self).into())
    }

    pub fn context_id(self) -> String {
        format!("{}context-{}", Self::PREFIX, hex::encode(self.0))
    }
}

impl From<HeldId> for String {
    fn from(id: HeldId) -> Self {
        format!("{}{}", HeldId::PREFIX, hex::encode(id.0))
    }
}

impl TryFrom<String> for HeldId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        Self::parse(&id).ok_or("no id of a held send")
    }
}

impl TaskId {
    pub fn new(id: &str) -> Option<Self> {
        (id.len() <= MAX_ID_BYTES).then(|| Self(id.into()))
    }

    /// A longer one is taken for random, and so for one that no agent makes twice.
    pub fn may_be_counted(&self) -> bool {
        self.0.len() < 20
    }
}

impl Deref for TaskId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl ContextKey {
    pub fn of(id: &str) -> Self {
        Self(i64::from_be_bytes(digest(id)))
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }

    /// Python reads the digits of every script as a UUID's, and no such spelling is known here.
    pub fn is_ambiguous(id: &str) -> bool {
        let digits = uuid_digits(&fold(id));
        digits.is_some_and(|it| !it.is_ascii() && it.chars().all(|it| it.is_ascii_hexdigit() || it.is_numeric()))
    }
}

impl MessageDigest {
    /// Translation gives a message without an id a random one.
    pub fn of(id: Option<&str>) -> Self {
        Self(id.map_or_else(|| fastrand::u32(..).to_be_bytes(), digest))
    }

    pub(super) fn join(digests: &[Self]) -> Vec<u8> {
        digests.iter().flat_map(|digest| digest.0).collect()
    }

    pub fn split(bytes: &[u8]) -> Vec<Self> {
        bytes.as_chunks().0.iter().copied().map(Self).collect()
    }
}

/// Stored states depend on this, so it cannot change without a migration.
fn digest<const BYTES: usize>(id: &str) -> [u8; BYTES] {
    let id = fold(id);
    let digest = match uuid_digits(&id).and_then(|digits| u128::from_str_radix(&digits, 16).ok()) {
        Some(uuid) => Sha256::new_with_prefix([0xff]).chain_update(uuid.to_be_bytes()).finalize(),
        None => Sha256::digest(id),
    };
    *digest.first_chunk().expect("a digest has 32 bytes")
}

/// Databases commonly ignore case, and spaces at the end.
fn fold(id: &str) -> String {
    if id.is_ascii() { id.trim().to_ascii_lowercase() } else { id.nfkc().collect::<String>().trim().to_lowercase() }
}

/// What is left of an id that may be a UUID, once what UUID parsers skip is gone.
fn uuid_digits(id: &str) -> Option<String> {
    let mut digits = if id.contains(':') { id.replace("urn:", "").replace("uuid:", "") } else { id.into() };
    digits.retain(char::is_alphanumeric);
    // Fewer than 32, since a number's leading zeros can be written as `_`, `+`, `0x` or spaces.
    (16..=32).contains(&digits.chars().count()).then(|| digits.trim_start_matches("0x").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_uuid_has_one_key_and_another_uuid_has_another() {
        let mut random = fastrand::Rng::with_seed(12);
        for _ in 0..2000 {
            let number = random.u128(1 << 119..1 << 120);
            let (plain, short) = (format!("{number:032x}"), format!("{number:x}"));
            let mut spelled = [plain.clone(), format!("0x{short}"), format!("+0{short}"), format!("0_{short}")]
                [random.usize(..4)]
            .clone();
            (0..random.usize(..5)).for_each(|_| spelled.insert(random.usize(..=spelled.len()), '-'));
            let spelled = if random.bool() { spelled.to_uppercase() } else { spelled };
            let (before, after) = random.choice([("", ""), ("{", "}"), ("urn:uuid:", ""), (" ", "\n")]).unwrap();
            assert_eq!(ContextKey::of(&format!("{before}{spelled}{after}")), ContextKey::of(&plain), "{spelled}");
            assert_ne!(ContextKey::of(&format!("{:032x}", number ^ 1 << random.u8(..128))), ContextKey::of(&plain));
        }
    }

    #[test]
    fn other_ids_ignore_only_case_width_and_outer_spaces() {
        assert!(["Main ", "MAIN", "ｍａｉｎ"].iter().all(|id| ContextKey::of(id) == ContextKey::of("main")));
        assert!(["ma-in", "main1", "01"].iter().all(|id| ContextKey::of(id) != ContextKey::of("main")));
        assert_ne!(ContextKey::of("01"), ContextKey::of("1"));
        assert!(ContextKey::is_ambiguous(&format!("٣{}", "a".repeat(31))));
        assert!(!ContextKey::is_ambiguous(&"会".repeat(32)) && !ContextKey::is_ambiguous(&"a".repeat(32)));
    }
}
