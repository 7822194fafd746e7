//! Bearer tokens as people paste them. No reason quotes the text.

use super::scalar::is_variable_letter;

pub const QUOTES: [char; 10] = ['"', '\'', '`', '“', '”', '‘', '’', '„', '«', '»'];

/// Without one pair of quotes around it.
pub fn unquoted(text: &str) -> &str {
    let mut letters = text.chars();
    match (letters.next(), letters.next_back()) {
        (Some('"'), Some('"')) | (Some('\''), Some('\'')) | (Some('`'), Some('`')) => letters.as_str().trim(),
        (Some('“' | '„' | '”' | '‘' | '’' | '«'), Some('”' | '“' | '’' | '»')) => {
            letters.as_str().trim()
        }
        _ => text,
    }
}

/// A token that is to be sent, or why no server would take it.
pub fn read_token(text: &str) -> Result<String, String> {
    match check_token(text)? {
        token if is_hash(&token) => Err("it is the hash of a token; give the token itself".into()),
        token => Ok(token),
    }
}

/// A token or its hash, or what was pasted along with it.
pub fn check_token(text: &str) -> Result<String, String> {
    let token = unquoted(text.trim());
    let is_invisible =
        |it: char| it.is_control() || matches!(it, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
    let is_bearer = |word: &str| word.eq_ignore_ascii_case("bearer");
    let why = if token.is_empty() {
        "it is empty"
    } else if token.rsplit([' ', '\u{a0}', ':']).skip(1).any(is_bearer) {
        "give the token without `Bearer`"
    } else if is_assignment(token) {
        "it looks like NAME=VALUE; give only the value"
    } else if token.starts_with(QUOTES) || token.trim_end_matches([',', ';', ']', '}']).ends_with(QUOTES) {
        "it holds a stray quote; give only the token"
    } else if token.starts_with('<') && token.ends_with('>') {
        "it is in angle brackets, as a placeholder is"
    } else if token.contains(is_invisible) {
        "it holds an invisible character; type it again"
    } else if token.contains('…') || token.ends_with("...") {
        "it is cut short by an ellipsis; copy the whole of it"
    } else if token.contains(char::is_whitespace) && !is_hash(token) {
        "it holds a space; give only the token, and a comment on a line of its own"
    } else {
        return Ok(token.into());
    };
    Err(why.into())
}

fn is_hash(token: &str) -> bool {
    token.split_once(':').is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case("sha256"))
}

/// A line of an env file. Base64 has `=` only at its end.
fn is_assignment(text: &str) -> bool {
    text.trim_start_matches("export ").trim_end_matches('=').split_once('=').is_some_and(|(name, _)| {
        let name = name.trim().to_ascii_lowercase();
        name.chars().all(is_variable_letter) && ["token", "key", "secret"].iter().any(|word| name.contains(word))
    })
}
