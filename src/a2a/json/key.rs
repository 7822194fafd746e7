//! When two keys are one key to some agent's parser.
//!
//! ProtoJSON readers take `taskId` and `task_id` alike, and Go's reader also ignores case.

#[inline]
pub fn same_key(a: &str, b: &str) -> bool {
    let initial = |key: &str| first_letter(key.as_bytes()).map(|(letter, _)| letter);
    initial(a) == initial(b) && (a == b || letters(a).eq(letters(b)))
}

/// Whether `spelled` is the camelCase `key` itself or its snake_case form.
pub fn is_usual_spelling(spelled: &str, key: &str) -> bool {
    let snake_case = key
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    spelled == key || spelled.bytes().eq(snake_case)
}

/// Equal for keys that are the same key (FNV-1a), so that finding a repeat compares only numbers.
#[inline]
pub(super) const fn fingerprint(key: &str) -> u64 {
    let (mut hash, mut rest) = (0xcbf2_9ce4_8422_2325_u64, key.as_bytes());
    while let Some((letter, after)) = first_letter(rest) {
        (hash, rest) = ((hash ^ letter as u64).wrapping_mul(0x0100_0000_01b3), after);
    }
    hash
}

fn letters(key: &str) -> impl Iterator<Item = u8> {
    std::iter::successors(first_letter(key.as_bytes()), |(_, rest)| first_letter(rest)).map(|(letter, _)| letter)
}

#[inline]
const fn first_letter(mut key: &[u8]) -> Option<(u8, &[u8])> {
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
