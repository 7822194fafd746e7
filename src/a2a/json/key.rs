//! When two keys are one key to some agent's parser.
//!
//! ProtoJSON readers take `taskId` and `task_id` alike, and Go's reader also ignores case.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

#[inline]
pub fn same_key(a: &str, b: &str) -> bool {
    a == b || have_same_letters(a, b)
}

#[inline(never)]
fn have_same_letters(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// Whether `spelled` is the camelCase `key` itself or its snake_case form.
pub fn is_usual_spelling(spelled: &str, key: &str) -> bool {
    let snake_case = key
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    spelled == key || spelled.bytes().eq(snake_case)
}

/// Equal for keys that are the same key, so that most comparisons are of numbers. Its low bytes are
/// the key's outline, and the rest is a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

/// Made of a key's first and last letters and its length. That of a key in the code is known when it is compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Outline(u16);

impl Outline {
    /// For a key in camelCase, or one that has been folded.
    #[inline(always)]
    pub const fn of(key: &[u8]) -> Self {
        // A letter's low bits are the same in either case.
        let ends = if let ([first, ..], [.., last]) = (key, key) { (*first & 31) + (*last & 31) * 7 } else { 0 };
        Self(u16::from_le_bytes([ends, key.len() as u8]))
    }

    #[inline(always)]
    pub fn bit(self) -> u64 {
        1 << (self.0.wrapping_mul(0x9e37) >> 10)
    }
}

/// Times a byte, it has that byte in each place.
const BYTES: u64 = u64::MAX / 0xff;

impl Fingerprint {
    #[inline(always)]
    pub fn of(key: &str) -> Self {
        match Self::of_letters(key.as_bytes()) {
            (print, true) => print,
            (_, false) => Self::of_folded(key),
        }
    }

    #[cold]
    fn of_folded(key: &str) -> Self {
        Self::of_letters(&letters(key).collect::<Vec<_>>()).0
    }

    /// Reads eight letters at a time. Also says whether all are ASCII and none is `_`; if not, they need folding first.
    #[inline(always)]
    const fn of_letters(key: &[u8]) -> (Self, bool) {
        let (mut hash, mut odd, mut at) = (0_u64, 0, 0);
        while at < key.len() {
            let word = word_at(key, at);
            let (low, underscores) = (word & (BYTES * 0x7f), word ^ (BYTES * b'_' as u64));
            odd |= word | underscores.wrapping_sub(BYTES) & !underscores;
            let capitals = (low + BYTES * (0x80 - b'A' as u64)) & !(low + BYTES * (0x7f - b'Z' as u64)) & !word;
            let product = (hash ^ (word | (capitals & (BYTES * 0x80)) >> 2)) as u128 * 0x9e37_79b9_7f4a_7c15;
            (hash, at) = (product as u64 ^ (product >> 64) as u64, at + 8);
        }
        (Self(hash << 16 | Outline::of(key).0 as u64), odd & (BYTES * 0x80) == 0)
    }

    #[inline(always)]
    pub fn outline(self) -> Outline {
        Outline(self.0 as u16)
    }

    /// Equal only for the very same spelling, and for no key that is ever looked up.
    #[cold]
    pub fn exact(key: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(key) | u64::from(u16::MAX))
    }

    /// For keys in camelCase.
    pub const fn of_all<const N: usize>(keys: [&str; N]) -> [Self; N] {
        let (mut prints, mut index) = ([Self(0); N], 0);
        while index < N {
            prints[index] = Self::of_letters(keys[index].as_bytes()).0;
            index += 1;
        }
        prints
    }
}

/// Up to eight bytes from `at`, or else ones that overlap, which is quicker than padding them.
#[inline(always)]
const fn word_at(key: &[u8], at: usize) -> u64 {
    match (key.split_at(at).1.first_chunk(), key.last_chunk(), key.first_chunk(), key.last_chunk()) {
        (Some(word), ..) | (_, Some(word), ..) => u64::from_le_bytes(*word),
        (.., Some(start), Some(end)) => u32::from_le_bytes(*start) as u64 | (u32::from_le_bytes(*end) as u64) << 32,
        _ => u32::from_le_bytes([key[0], key[key.len() / 2], key[key.len() - 1], 0]) as u64,
    }
}

fn letters(key: &str) -> impl Iterator<Item = u8> {
    std::iter::successors(first_letter(key.as_bytes()), |(_, rest)| first_letter(rest)).map(|(letter, _)| letter)
}

fn first_letter(mut key: &[u8]) -> Option<(u8, &[u8])> {
    while let [b'_', rest @ ..] = key {
        key = rest;
    }
    match key {
        [] => None,
        // The long s and the Kelvin sign, which Unicode case folding maps into ASCII.
        [0xc5, 0xbf, rest @ ..] => Some((b's', rest)),
        [0xe2, 0x84, 0xaa, rest @ ..] => Some((b'k', rest)),
        [byte, rest @ ..] => Some((byte.to_ascii_lowercase(), rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_are_equal_exactly_for_the_same_key() {
        let pieces = ["a", "A", "z", "Z", "s", "S", "ſ", "k", "\u{212a}", "_", "@", "`", "[", "{", "^", "é", "É", "\0"];
        let mut random = fastrand::Rng::with_seed(4);
        let mut same = 0;
        for _ in 0..100_000 {
            let one: Vec<_> = (0..random.usize(..24)).map(|_| random.choice(pieces).unwrap()).collect();
            let mut other = one.clone();
            let at = random.usize(..=one.len());
            other.splice(at..one.len().min(at + random.usize(..2)), random.choice(pieces));
            let (one, other) = (one.concat(), other.concat());
            same += usize::from(same_key(&one, &other));
            assert_eq!(Fingerprint::of(&one) == Fingerprint::of(&other), same_key(&one, &other), "{one} {other}");
        }
        assert!(same > 1000);
    }
}
