//! Keeps upstream addresses out of the free text of a card.

use serde_json::Value;
use url::Url;

use super::locate::Advertised;
use crate::a2a::card::Card;
use crate::config::{Address, PublicUrl};
use crate::egress::looks_internal;

/// A card can name any number of interfaces, and each is searched for in all its text.
const MAX_AUTHORITIES: usize = 16;

pub struct Scrubber {
    /// In lower case.
    authorities: Vec<String>,
    replacement: String,
}

impl Scrubber {
    pub fn new<'a>(
        configured: impl Iterator<Item = &'a Address>,
        card: &'a Card,
        public: &PublicUrl,
        name: &str,
    ) -> Self {
        let configured = configured.filter(|address| address.origin().host().is_some()).map(Address::authority);
        let advertised = card.interfaces.iter().filter_map(|interface| Advertised::split(&interface.url).authority);
        let mut authorities = Vec::new();
        // A host such as `notes` is also a word. In a URL it is caught as internal.
        for authority in configured.chain(advertised).filter(|it| it.contains([':', '.'])).map(str::to_ascii_lowercase)
        {
            if authority != public.origin().authority()
                && !authorities.contains(&authority)
                && authorities.len() < MAX_AUTHORITIES
            {
                authorities.push(authority);
            }
        }
        Self { authorities, replacement: public.agent(name) }
    }

    /// Puts the agent's public URL in place of each private one.
    pub fn text(&self, text: &str) -> String {
        let ends_word = |letter: char| !letter.is_ascii_graphic() || "\"'`<>(){},".contains(letter);
        let scrub = |piece| {
            let word = str::trim_end_matches(piece, |letter| ends_word(letter) || letter == '.');
            if self.is_private(word) { [self.replacement.as_str(), &piece[word.len()..]] } else { [piece, ""] }
        };
        text.split_inclusive(ends_word).flat_map(scrub).collect()
    }

    pub fn texts(&self, texts: &[String]) -> Vec<String> {
        texts.iter().map(|text| self.text(text)).collect()
    }

    pub fn json(&self, json: &Value) -> Value {
        match json {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, value)| (self.text(key), self.json(value))).collect(),
            other => other.clone(),
        }
    }

    /// A link that anyone could follow, or none.
    pub fn link(&self, url: &str) -> Option<String> {
        let is_public = |url: Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && !self.is_private(url.as_str())
        };
        Url::parse(url).is_ok_and(is_public).then(|| url.to_owned())
    }

    fn is_private(&self, word: &str) -> bool {
        if !word.contains([':', '.']) {
            return false;
        }
        let word = word.to_ascii_lowercase();
        let url = word.find("http://").or_else(|| word.find("https://")).and_then(|at| Url::parse(&word[at..]).ok());
        self.authorities.iter().any(|authority| word.contains(authority))
            || url.is_some_and(|url| url.host().is_some_and(|host| looks_internal(&host)))
    }
}
