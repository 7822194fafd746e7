//! Secrets as the config refers to them, and how to read them.

use std::fmt;
use std::path::Path;

use chrono::{DateTime, Utc};
use secrecy::{ExposeSecret, SecretString};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sha2::{Digest, Sha256};

use super::scalar::{expand_variables, is_variable_letter};
use super::token::{check_token, read_token, unquoted};
use crate::config::{Inputs, Place};

#[derive(Clone, Debug)]
pub struct Secret {
    source: SecretSource,
    pub expires: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug)]
enum SecretSource {
    /// A plain string, which may hold `${VAR}`.
    Template(SecretString),
    /// `{ value = "..." }`, taken as written.
    Value(SecretString),
    File(String),
}

impl Secret {
    /// Whether the operator wrote `""`, meaning no secret at all.
    pub fn is_blank(&self) -> bool {
        matches!(&self.source, SecretSource::Template(text) | SecretSource::Value(text) if text.expose_secret().is_empty())
    }

    /// Says which secret it is, and nothing of its value. A token goes by so many digits of its hash.
    pub fn label(&self, digits: usize) -> String {
        let is_variable = |text: &str| {
            text.strip_prefix("${")
                .and_then(|it| it.strip_suffix('}'))
                .is_some_and(|name| name.chars().all(is_variable_letter))
        };
        match &self.source {
            SecretSource::File(path) => format!("in the file {path}"),
            SecretSource::Template(text) if is_variable(text.expose_secret()) => text.expose_secret().into(),
            SecretSource::Template(text) | SecretSource::Value(text) => {
                let text = text.expose_secret().trim();
                let hash =
                    text.strip_prefix("sha256:").map_or_else(|| hex::encode(Sha256::digest(text)), str::to_lowercase);
                format!("{hash:.digits$}")
            }
        }
    }

    /// The secret's present value, trimmed, or why there is none. A relative path starts from `place`'s folder.
    pub fn resolve(&self, place: &Place, inputs: &mut Inputs) -> Result<SecretString, String> {
        self.only_line(place.folder(), inputs).map(Into::into)
    }

    /// A bearer token that the proxy sends.
    pub fn resolve_token(&self, folder: &Path, inputs: &mut Inputs) -> Result<SecretString, String> {
        self.refuse_path(folder)?;
        read_token(&self.only_line(folder, inputs)?).map(Into::into)
    }

    /// A caller's file may hold the old token and the new one. A bad line costs only itself.
    pub fn resolve_tokens(&self, folder: &Path, inputs: &mut Inputs) -> Vec<Result<SecretString, String>> {
        match self.refuse_path(folder).and_then(|()| self.lines(folder, inputs)) {
            Ok(lines) => lines.iter().map(|line| check_token(line).map(Into::into)).collect(),
            Err(why) => vec![Err(why)],
        }
    }

    /// A key in PEM or JSON. A plain string that is neither is the path of one.
    pub fn resolve_key(&self, place: &Place, inputs: &mut Inputs) -> Result<SecretString, String> {
        let is_key = |text: &str| text.contains("-----BEGIN") || text.trim_start().starts_with('{');
        let text = match &self.source {
            SecretSource::File(path) => read_file(&place.folder().join(expand_variables(path)?), inputs)?,
            SecretSource::Value(text) => text.expose_secret().to_owned(),
            SecretSource::Template(text) => match expand_variables(text.expose_secret())? {
                text if is_key(&text) => text,
                // Not quoted: it may be a key after all.
                path => inputs
                    .read_text(&place.folder().join(path))
                    .map_err(|error| format!("cannot read its file: {error}"))?,
            },
        };
        Ok(text.into())
    }

    fn only_line(&self, folder: &Path, inputs: &mut Inputs) -> Result<String, String> {
        let [only] = self.lines(folder, inputs)?.try_into().map_err(|_| "it holds more than one line")?;
        Ok(only)
    }

    /// In a file, lines that start with `#` are left out.
    fn lines(&self, folder: &Path, inputs: &mut Inputs) -> Result<Vec<String>, String> {
        let text = match &self.source {
            // Taken literally, it would make a token that anyone can guess.
            SecretSource::Template(text) if is_misspelled_variable(text.expose_secret()) => {
                return Err(
                    "it looks like a variable without braces; write ${NAME}, or { value = ... } if it is not".into()
                );
            }
            SecretSource::Template(text) => expand_variables(text.expose_secret())?,
            SecretSource::Value(text) => text.expose_secret().to_owned(),
            SecretSource::File(path) => read_file(&folder.join(expand_variables(path)?), inputs)?,
        };
        let is_comment = |line: &str| line.starts_with('#') && matches!(self.source, SecretSource::File(_));
        // `echo` on Windows and Docker's env files keep the quotes that a shell would drop.
        let is_from_outside = match &self.source {
            SecretSource::Template(text) => text.expose_secret().starts_with("${"),
            SecretSource::Value(_) => false,
            SecretSource::File(_) => true,
        };
        let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !is_comment(line));
        let lines = lines.map(|line| if is_from_outside { unquoted(line) } else { line });
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).map(String::from).collect();
        if lines.iter().any(|line| line.contains(char::is_control)) {
            let why = if text.contains('\0') {
                "it looks like UTF-16; save it as UTF-8"
            } else {
                "it holds a control character"
            };
            return Err(why.into());
        }
        if lines.is_empty() { Err("it is empty".into()) } else { Ok(lines) }
    }

    /// The name of a token's file would be a token that anyone can guess.
    fn refuse_path(&self, folder: &Path) -> Result<(), String> {
        let SecretSource::Template(text) = &self.source else { return Ok(()) };
        let is_path = text.expose_secret().contains(['.', '/']) && folder.join(text.expose_secret()).is_file();
        if is_path { Err("it is the name of a file; write { file = ... }".into()) } else { Ok(()) }
    }
}

fn read_file(path: &Path, inputs: &mut Inputs) -> Result<String, String> {
    let text = inputs.read_named(path)?;
    if text.trim().is_empty() { Err(format!("{} is empty", path.display())) } else { Ok(text) }
}

/// As a shell, Windows, Kubernetes or a template would spell it.
fn is_misspelled_variable(text: &str) -> bool {
    let is_name = |name: &str| name.trim().chars().all(is_variable_letter);
    let forms = [("$", ""), ("$env:", ""), ("$(", ")"), ("%", "%"), ("{", "}"), ("{{", "}}")];
    forms.iter().any(|(start, end)| text.strip_prefix(start).and_then(|it| it.strip_suffix(end)).is_some_and(is_name))
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a quoted string, or a table with `file` or `value`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Secret, E> {
        Ok(Secret { source: SecretSource::Template(text.into()), expires: None })
    }

    /// A YAML entry whose value was deleted.
    fn visit_unit<E: de::Error>(self) -> Result<Secret, E> {
        self.visit_str("")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Secret, A::Error> {
        let (mut source, mut expires) = (None, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "file" if source.is_none() => source = Some(SecretSource::File(map.next_value()?)),
                "value" if source.is_none() => source = Some(SecretSource::Value(map.next_value::<String>()?.into())),
                "expires" if expires.is_none() => expires = Some(expiry(map.next_value()?)?),
                // Not named: a misplaced secret can end up as a key.
                _ => return Err(de::Error::custom("a secret's table takes one of `file` and `value`, and `expires`")),
            }
        }
        let source = source.ok_or_else(|| de::Error::custom("a secret's table needs `file` or `value`"))?;
        Ok(Secret { source, expires })
    }
}

fn expiry<E: de::Error>(value: toml::Value) -> Result<DateTime<Utc>, E> {
    let text = match value {
        toml::Value::String(text) => text,
        toml::Value::Datetime(datetime) => datetime.to_string(),
        _ => String::new(),
    };
    DateTime::parse_from_rfc3339(&text)
        .map(|time| time.to_utc())
        .map_err(|_| E::custom("`expires` needs a date, time and zone, as in \"2027-01-01T00:00:00Z\""))
}
