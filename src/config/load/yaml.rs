//! What `serde_yaml` lacks: the lines of keys, and a bound on the size that aliases expand to.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;

use granit_parser::{Event, Parser, Span};
use serde::Deserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

/// What aliases may add to a file, with each value counted as its text and `VALUE_BYTES`.
const MAX_EXPANSION_BYTES: usize = 4 << 20;
const VALUE_BYTES: usize = 8;

/// Dotted keys, each with its line.
type KeyLines = Vec<(String, usize)>;

pub fn parse<T: DeserializeOwned>(text: &str) -> serde_yaml::Result<T> {
    T::deserialize(deserializer(text)?)
}

pub fn deserializer(text: &str) -> serde_yaml::Result<serde_yaml::Deserializer<'_>> {
    if text.contains('&') {
        let budget = Cell::new(text.len() * VALUE_BYTES + MAX_EXPANSION_BYTES);
        ExpansionLimit(&budget).deserialize(serde_yaml::Deserializer::from_str(text))?;
    }
    Ok(serde_yaml::Deserializer::from_str(text))
}

/// Without the position at its end.
pub fn message(error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    let is_position = |(_, rest): &(&str, &str)| rest.split(" column ").all(|it| it.parse::<usize>().is_ok());
    message.rsplit_once(" at line ").filter(is_position).map_or(&*message, |(before, _)| before).into()
}

/// Only for a text that [`deserializer`] has accepted, since this too expands aliases.
pub fn key_lines(text: &str) -> KeyLines {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let mut events = events.skip_while(|(event, _)| !event.is_node());
    next_node(&mut events, &mut HashMap::new()).map(|(.., keys)| keys).unwrap_or_default()
}

/// A node's first event, its line and the keys within it. `None` at the end of its parent.
fn next_node<'a>(
    events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    anchors: &mut HashMap<usize, KeyLines>,
) -> Option<(Event<'a>, usize, KeyLines)> {
    let (event, span) = events.next().filter(|(event, _)| event.is_node())?;
    let mut keys = event.alias_id().and_then(|id| anchors.get(&id).cloned()).unwrap_or_default();
    let mut numbers = 1..;
    while matches!(event, Event::SequenceStart { .. })
        && let Some(((_, line, within), number)) = next_node(events, anchors).zip(numbers.next())
    {
        keys.extend(within.into_iter().map(|(inner, line)| (format!("{number}.{inner}"), line)));
        keys.push((number.to_string(), line));
    }
    while matches!(event, Event::MappingStart { .. })
        && let Some((key, line, _)) = next_node(events, anchors)
    {
        let key = key.scalar().map_or("", |(text, _)| text);
        let within = next_node(events, anchors).into_iter().flat_map(|(.., keys)| keys);
        keys.extend(within.map(|(inner, line)| (format!("{key}.{inner}"), line)));
        keys.push((key.into(), line));
    }
    anchors.extend(event.anchor_id().map(|id| (id, keys.clone())));
    Some((event, span.start.line(), keys))
}

/// Methods of a `Visitor` that makes nothing.
macro_rules! ignore_scalars {
    ($($method:ident($($value:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

/// Visits every value, and keeps none.
#[derive(Clone, Copy)]
struct ExpansionLimit<'a>(&'a Cell<usize>);

impl ExpansionLimit<'_> {
    fn spend<E: Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes).ok_or_else(|| E::custom("its aliases add more than 4 MiB"))?;
        self.0.set(left);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ExpansionLimit<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.spend(VALUE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ExpansionLimit<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value without a tag")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.spend(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    ignore_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_u128(u128), visit_f64(f64));
}
