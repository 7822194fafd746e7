//! Headers that are for one hop alone (RFC 9110, 7.6.1).

/// Whether the value of a `Connection` header names this one.
pub fn is_named(options: &[u8], name: &str) -> bool {
    options.split(|byte| *byte == b',').any(|option| option.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}
