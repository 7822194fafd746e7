//! When two keys are one key to some agent's parser.

/// ProtoJSON readers take `taskId` and `task_id` alike, and Go's reader also ignores case.
pub fn same_key(a: &str, b: &str) -> bool {
    a == b || fold(a).eq(fold(b))
}

/// Whether `spelled` is the camelCase `key` itself or its snake_case form.
pub fn is_usual_spelling(spelled: &str, key: &str) -> bool {
    let snake_case = key
        .bytes()
        .flat_map(|byte| byte.is_ascii_uppercase().then_some(b'_').into_iter().chain([byte.to_ascii_lowercase()]));
    spelled == key || spelled.bytes().eq(snake_case)
}

/// Equal for keys that are the same key (FNV-1a).
pub(super) fn fingerprint(key: &str) -> u64 {
    fold(key).fold(0xcbf2_9ce4_8422_2325, |hash, letter| (hash ^ u64::from(letter)).wrapping_mul(0x0100_0000_01b3))
}

fn fold(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|letter| *letter != '_').map(|letter| match letter {
        // The two letters outside ASCII that Unicode case folding maps into it.
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => letter.to_ascii_lowercase(),
    })
}
