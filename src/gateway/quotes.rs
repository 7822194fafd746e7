//! Finds the caller's message in what an agent said about it, so that it stays out of the log.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::text::objects;

/// Two texts often share a shorter run by chance.
const MIN_QUOTE_LETTERS: usize = 12;
/// More would take too long to search, on the thread that serves other calls.
const MAX_SEARCHED_BYTES: usize = 64 << 10;
/// Of a file, an error quotes the start or the end.
const FILE_END_BYTES: usize = 512;
/// Their values are the protocol's words, which a reason needs.
const LABELS: [&str; 4] = ["kind", "type", "mediaType", "mimeType"];

/// `said`, less what it quotes of the message in `request`. `None` if that is too long to search.
pub fn hide_quotes(said: &str, request: &[u8]) -> Option<String> {
    let texts = texts_of(request)?;
    let said = Vec::from_iter(unescape(said).chars());
    let (folded, all) = (fold(said.iter().copied()), String::from_iter(fold(texts.join("\0").chars())));
    let letters = Vec::from_iter(all.chars());
    let runs: HashSet<_> = letters.windows(MIN_QUOTE_LETTERS).collect();
    // A number or an address tells much, however short.
    let words = all.split(|it: char| it.is_whitespace() || it == '\0');
    let words = words.map(|it| it.trim_matches(|it: char| !it.is_alphanumeric()));
    let telling = words.filter(|word| word.len() > 3 && word.contains(|it: char| it.is_numeric() || it == '@'));
    let whole: HashSet<_> = all.split('\0').map(str::trim).chain(telling).collect();
    let is_edge =
        |at: usize| at == 0 || !said.get(at - 1..=at).is_some_and(|it| it.iter().all(|it| it.is_alphanumeric()));
    let is_in_quotes =
        |start: usize, end| start > 0 && "'\"`".contains(said[start - 1]) && said.get(end) == Some(&said[start - 1]);
    let mut is_quoted = vec![false; said.len()];
    for start in 0..said.len() {
        for end in start + 1..=said.len().min(start + MIN_QUOTE_LETTERS) {
            let (piece, text) = (&folded[start..end], || String::from_iter(&folded[start..end]));
            if runs.contains(piece)
                || is_edge(start) && is_edge(end) && whole.contains(&*text())
                || is_in_quotes(start, end) && all.contains(&text())
            {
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
fn texts_of(request: &[u8]) -> Option<Vec<String>> {
    let mut texts = Vec::new();
    match Json::parse(request, Strictness::Structure) {
        Ok(Json::Object(body)) => {
            let message = body.object("params").unwrap_or(&body).object("message");
            let parts = message.into_iter().flat_map(|it| objects(it, "parts").chain(objects(it, "content")));
            parts.for_each(|part| collect(part, &mut texts));
        }
        _ => texts.push(String::from_utf8_lossy(request).into()),
    }
    (texts.iter().map(String::len).sum::<usize>() <= MAX_SEARCHED_BYTES).then_some(texts)
}

fn collect(part: &Object, texts: &mut Vec<String>) {
    for (key, value) in part.entries().filter(|(key, _)| !LABELS.contains(key)) {
        match (key, value.as_object(), value.as_str()) {
            ("file", Some(file), _) => collect(file, texts),
            ("raw" | "bytes" | "fileWithBytes", _, Some(file)) if file.len() > FILE_END_BYTES => {
                let ends = [file.get(..FILE_END_BYTES), file.get(file.len() - FILE_END_BYTES..)];
                texts.extend(ends.into_iter().flatten().map(String::from));
            }
            (_, _, Some(text)) => texts.push(text.into()),
            _ => texts.push(unescape(&value.to_text())),
        }
    }
}

/// Python writes every letter outside ASCII as an escape.
fn unescape(text: &str) -> String {
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:\\u[[:xdigit:]]{4})+").expect("it is a valid pattern"));
    let read = |run: &Captures| serde_json::from_str::<String>(&format!("\"{}\"", &run[0])).unwrap_or_default();
    ESCAPES.replace_all(text, read).into()
}

/// Letter for letter, so that positions stay.
fn fold(letters: impl Iterator<Item = char>) -> Vec<char> {
    letters.map(|letter| letter.to_lowercase().next().unwrap_or(letter)).collect()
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
            ("my ssn is 123-45-6789, Ann", "123-45-6789 is bad for 'ann'", "[message] is bad for '[message]'"),
            ("Пароль", r#"bad: "\u043f\u0430\u0440\u043e\u043b\u044c""#, r#"bad: "[message]""#),
            (
                "Zoë's salary\nis 90,000 a year",
                r"bad: 'Zoë's salary\nis 90,000 a ye...'",
                r"bad: '[message]\n[message]...'",
            ),
        ];
        for (text, said, shown) in cases {
            assert_eq!(hide_quotes(said, request(text).to_string().as_bytes()).unwrap(), shown);
        }
        let parts = serde_json::json!([
            { "kind": "file", "file": { "uri": "https://a.example/?sig=1", "mimeType": "image/png" } },
            { "raw": "QUJD".repeat(50_000), "filename": "pay.pdf" },
        ]);
        let files = serde_json::json!({ "message": { "parts": parts } }).to_string();
        let shown = hide_quotes("no image/png file: https://a.example/?sig=1 pay.pdf QUJDQUJDQUJDQU", files.as_bytes());
        assert_eq!(shown.unwrap(), "no image/png file: [message] [message] [message]");
        assert_eq!(hide_quotes("too long", request(&"a".repeat(70_000)).to_string().as_bytes()), None);
    }
}
