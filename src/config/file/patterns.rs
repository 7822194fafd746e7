//! Lists of names in which `*`, `?` and `[a-z]` are wildcards.

use std::collections::BTreeSet;
use std::fmt;

use glob::Pattern;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::scalar::FromText;
use super::token::QUOTES;

/// Each starts a wildcard.
pub const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Patterns {
    names: BTreeSet<String>,
    globs: Vec<Pattern>,
}

impl Patterns {
    pub fn all() -> Self {
        Self { names: BTreeSet::new(), globs: vec![Pattern::new("*").expect("`*` is a valid glob")] }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.lists(name) || self.globs.iter().any(|glob| glob.matches(name))
    }

    /// The same for a name that may be a glob itself, as a peer's agents are before it has been asked.
    pub fn covers(&self, name: &str) -> bool {
        self.matches(name) || self.globs.iter().any(|glob| glob.as_str() == name)
    }

    /// Whether `name` is spelled out, rather than matched by a wildcard.
    pub fn lists(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.globs.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    pub fn globs(&self) -> &[Pattern] {
        &self.globs
    }

    /// The names, and then the globs as they were written.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.names().chain(self.globs.iter().map(Pattern::as_str))
    }

    /// The entries that match none of `candidates`. `*` asks for whatever there is, so it is never one of them.
    pub fn unmatched<'a>(&'a self, candidates: &[&str]) -> Vec<&'a str> {
        let names = self.names().filter(|name| !candidates.contains(name));
        let globs = self.globs.iter().filter(|glob| !candidates.iter().any(|name| glob.matches(name)));
        names.chain(globs.map(Pattern::as_str)).filter(|entry| *entry != "*").collect()
    }

    fn add(&mut self, entry: &str) -> Result<(), String> {
        if is_glob(entry) {
            self.globs.push(Pattern::new(entry).map_err(|error| format!("`{entry}` is not a glob: {}", error.msg))?);
        } else {
            self.names.insert(entry.to_owned());
        }
        Ok(())
    }
}

pub fn is_glob(entry: &str) -> bool {
    entry.contains(WILDCARDS)
}

/// Why an entry can match no agent's name or alias, whichever agents there turn out to be.
pub fn why_no_name(entry: &str) -> Option<&'static str> {
    let mut literal = entry.split(['[', ']']).step_by(2).flat_map(str::chars);
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "._-*?".contains(it);
    why_mistyped(entry).or(if entry.starts_with(['!', '^']) || entry.ends_with('$') {
        Some("it is a glob, with no negation and no regular expression")
    } else if !literal.all(is_allowed) || entry.starts_with(['.', '_', '-']) {
        Some("a name starts with a letter or digit, and has only a-z, 0-9, `.`, `_` and `-`")
    } else {
        None
    })
}

/// Why an entry that may be any text is surely not what was meant.
pub fn why_mistyped(entry: &str) -> Option<&'static str> {
    if entry.is_empty() || entry.trim() != entry {
        Some("it is blank, or has a space at one end")
    } else if entry.starts_with(QUOTES) && entry.ends_with(QUOTES) {
        Some("its quotes count as part of it")
    } else if entry.contains("${") {
        Some("variables are not expanded here")
    } else if entry.contains(", ") || (entry.contains('{') && entry.contains(',')) {
        Some("each name is an entry of its own")
    } else {
        None
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Patterns {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of names or globs, or true for all")
    }

    fn visit_bool<E: de::Error>(self, all: bool) -> Result<Self, E> {
        Ok(if all { Self::all() } else { self })
    }

    /// A YAML list whose last entry was deleted.
    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_element_seed(FromText(|entry: &str| self.add(entry)))?.is_some() {}
        Ok(self)
    }
}
