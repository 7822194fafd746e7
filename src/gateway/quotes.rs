//! Finds the caller's message in what an agent said about it, so that it stays out of the log.

use std::collections::HashSet;

use crate::a2a::json::{Json, Strictness};
use crate::a2a::text::objects;

/// Two texts often share a shorter run by chance.
const MIN_QUOTE_LETTERS: usize = 12;
/// More would take too long to search, on the thread that serves other calls.
const MAX_SEARCHED_BYTES: usize = 64 << 10;

/// `said`, less what it quotes of the message in `request`. `None` if that is too long to search.
pub fn hide_quotes(said: &str, request: &[u8]) -> Option<String> {
    let texts = texts_of(request);
    if texts.iter().map(String::len).sum::<usize>() > MAX_SEARCHED_BYTES {
        return None;
    }
    let (said, texts) = (letters(said), Vec::from_iter(texts.iter().map(|text| letters(text.trim()))));
    let (runs, whole): (HashSet<_>, HashSet<_>) =
        (texts.iter().flat_map(|it| it.windows(MIN_QUOTE_LETTERS)).collect(), texts.iter().map(|it| &it[..]).collect());
    let is_edge =
        |at: usize| at == 0 || !said.get(at - 1..=at).is_some_and(|it| it.iter().all(|it| it.is_alphanumeric()));
    let mut is_quoted = vec![false; said.len()];
    for start in 0..said.len() {
        for end in start + 1..=said.len().min(start + MIN_QUOTE_LETTERS) {
            let piece = &said[start..end];
            if runs.contains(piece) || is_edge(start) && is_edge(end) && whole.contains(piece) {
                is_quoted[start..end].fill(true);
            }
        }
    }
    let marked = Vec::from_iter(said.iter().zip(is_quoted));
    let show = |run: &[(&char, bool)]| {
        if run[0].1 { "[message]".into() } else { String::from_iter(run.iter().map(|it| it.0)) }
    };
    Some(marked.chunk_by(|one, next| one.1 == next.1).map(show).collect())
}

/// Those of its parts. A protobuf message has no keys, and can be taken as it is.
fn texts_of(request: &[u8]) -> Vec<String> {
    let Ok(Json::Object(body)) = Json::parse(request, Strictness::Structure) else {
        return vec![String::from_utf8_lossy(request).into()];
    };
    let message = body.object("params").unwrap_or(&body).object("message");
    let parts = message.into_iter().flat_map(|it| objects(it, "parts").chain(objects(it, "content")));
    parts
        .filter_map(|part| part.text("text").map(String::from).or_else(|| part.get("data").map(Json::to_text)))
        .collect()
}

fn letters(text: &str) -> Vec<char> {
    text.chars().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_go_and_the_agents_own_words_stay() {
        let request =
            |text| serde_json::json!({ "params": { "message": { "messageId": "m1", "parts": [{ "text": text }] } } });
        let cases = [
            ("4821", "4821 is no messageId, 14821 is", "[message] is no messageId, 14821 is"),
            ("hi", "this is not hi", "this is not [message]"),
            (
                "Zoë's salary\nis 90,000 a year",
                r"bad: 'Zoë's salary\nis 90,000 a ye...'",
                r"bad: '[message]\n[message]...'",
            ),
        ];
        for (text, said, shown) in cases {
            assert_eq!(hide_quotes(said, request(text).to_string().as_bytes()).unwrap(), shown);
        }
        assert_eq!(hide_quotes("too long", request(&"a".repeat(70_000)).to_string().as_bytes()), None);
    }
}
