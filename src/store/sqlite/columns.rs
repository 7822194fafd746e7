//! The compact forms in which ids are stored.

use rusqlite::types::{Assign, FromSql, FromSqlResult, ValueRef};
use rusqlite::{Result, ToSql};
use sha2::{Digest, Sha256};

use crate::store::backend::MAX_MESSAGES;
use crate::store::{ContextKey, MessageDigest};

pub fn digest(id: &str) -> i32 {
    i32::from_be_bytes(*Sha256::digest(id).first_chunk().expect("a digest has 32 bytes"))
}

pub fn context_digest(key: ContextKey) -> i32 {
    (key.0 >> 32) as i32
}

/// Most ids are UUIDs, which take less than half as much as bytes.
pub struct Packed<T>(pub T);

impl Packed<&str> {
    pub fn bytes(&self) -> usize {
        self.uuid().map_or(self.0.len(), |uuid| uuid.len())
    }

    /// Only if it reads back as the same text.
    fn uuid(&self) -> Option<[u8; 16]> {
        let fits = |(at, byte): (usize, u8)| match at {
            8 | 13 | 18 | 23 => byte == b'-',
            _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
        };
        let is_uuid = self.0.len() == 36 && self.0.bytes().enumerate().all(fits);
        let digits = is_uuid.then(|| self.0.chars().filter_map(|letter| letter.to_digit(16)))?;
        Some(digits.fold(0_u128, |number, digit| number << 4 | u128::from(digit)).to_be_bytes())
    }
}

impl ToSql for Packed<&str> {
    fn to_sql(&self, assign: Assign) -> Result<()> {
        match self.uuid() {
            Some(uuid) => uuid.to_sql(assign),
            None => self.0.to_sql(assign),
        }
    }
}

impl FromSql for Packed<String> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let ValueRef::Blob(uuid) = value else { return String::column_result(value).map(Self) };
        let mut text = hex::encode(<[u8; 16]>::column_result(ValueRef::Blob(uuid))?);
        [8, 13, 18, 23].into_iter().for_each(|at| text.insert(at, '-'));
        Ok(Self(text))
    }
}

/// Returns by how many bytes the column has grown.
pub fn add_message(messages: &mut Vec<u8>, MessageDigest(digest): MessageDigest) -> i64 {
    let before = messages.len();
    if before >= MAX_MESSAGES * digest.len() {
        messages.drain(digest.len()..2 * digest.len());
    }
    messages.extend(digest);
    (messages.len() - before) as i64
}
