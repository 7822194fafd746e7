//! Small value types that are checked while they are read, so that errors carry a line.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Replaces each `${VAR}`. The error names the variable and quotes nothing else.
pub fn expand_variables(text: &str) -> Result<String, String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(is_variable_letter);
        let (name, rest) = piece
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("`${` must start a plain variable, as in ${NAME}")?;
        let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        expanded += &value.ok_or_else(|| format!("the environment variable {name} is unset or empty"))?;
        expanded += rest;
    }
    Ok(expanded)
}

pub fn is_variable_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// A `T` written as a string, which may hold `${VAR}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        FromText(|text: &str| expand_variables(text)?.trim().parse().map(Self).map_err(|error| error.to_string()))
            .deserialize(deserializer)
    }
}

/// One string, or a list of them.
pub struct OneOrMany(pub Vec<Parsed<String>>);

impl OneOrMany {
    pub fn into_texts(self) -> Vec<String> {
        self.0.into_iter().map(|Parsed(text)| text).collect()
    }
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Parsed::deserialize(text.into_deserializer()).map(|text| Self(vec![text]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, texts: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(texts)).map(Self)
    }
}

/// Converts a string inside the visitor, where the YAML parser still knows its position.
pub struct FromText<F>(pub F);

impl<'de, T, F: FnOnce(&str) -> Result<T, String>> DeserializeSeed<'de> for FromText<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for FromText<F> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Within<const MIN: u64, const MAX: u64>(pub u64);

const YEAR: u64 = 365 * 86_400;

pub type Seconds = Within<1, YEAR>;
pub type SecondsOrZero = Within<0, YEAR>;
pub type Count = Within<1, 1_000_000_000>;
pub type ByteCount = Within<1, { 1 << 40 }>;

impl<const MIN: u64, const MAX: u64> Within<MIN, MAX> {
    pub fn get(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl<const MIN: u64> Within<MIN, YEAR> {
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0)
    }
}

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_u64(Self(MIN))
    }
}

impl<const MIN: u64, const MAX: u64> Visitor<'_> for Within<MIN, MAX> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a whole number from {MIN} to {MAX}")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        self.visit_u64(u64::try_from(number).unwrap_or(u64::MAX))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        let in_range = (MIN..=MAX).contains(&number);
        in_range.then_some(Self(number)).ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
    }
}

/// A CIDR range, or one address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(|it| it.to_canonical().into()));
        match network {
            // Addresses are compared as IPv4 wherever they can be.
            Ok(IpNet::V6(range)) if range.network().to_ipv4_mapped().is_some() => {
                Err(format!("`{text}` can match nothing; write it as an IPv4 range"))
            }
            Ok(network) => Ok(Self(network)),
            Err(_) => Err(format!("`{text}` is not an address or a CIDR range such as 10.2.0.0/16")),
        }
    }
}

/// A table of named things. YAML would otherwise keep the last of two equal keys silently.
pub struct Table<T>(pub BTreeMap<String, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TableVisitor(PhantomData))
    }
}

struct TableVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TableVisitor<T> {
    type Value = Table<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a table keyed by name")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Table<T>, A::Error> {
        let mut table = BTreeMap::new();
        while let Some(name) = map.next_key_seed(FromText(|name: &str| {
            if table.contains_key(name) { Err(format!("`{name}` is defined twice")) } else { Ok(name.to_owned()) }
        }))? {
            table.insert(name, map.next_value()?);
        }
        Ok(Table(table))
    }
}
