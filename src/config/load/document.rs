//! One TOML or YAML file: its typed content, and the line that each key is on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_path_to_error::{Segment, Track};
use toml::de::DeTable;

use super::diagnostic::Diagnostic;
use super::mistakes::{self, Syntax};
use super::yaml;

pub struct Document {
    path: PathBuf,
    text: String,
    yaml: bool,
    lines: OnceLock<HashMap<String, usize>>,
}

impl Document {
    pub fn new(path: &Path, text: String) -> Result<Self, Diagnostic> {
        let yaml = match path.extension().map(|it| it.to_ascii_lowercase()).as_deref().and_then(|it| it.to_str()) {
            Some("toml") => false,
            Some("yaml" | "yml") => true,
            _ => return Err(Diagnostic::new(path, None, "a config file's name must end in .toml, .yaml or .yml")),
        };
        Ok(Self { path: path.to_owned(), text, yaml, lines: OnceLock::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub fn is_yaml(&self) -> bool {
        self.yaml
    }

    pub fn is_blank(&self) -> bool {
        self.text
            .split(['\n', '\r'])
            .map(str::trim)
            .all(|line| line.is_empty() || line == "---" || line.starts_with('#'))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        let mut track = Track::new();
        // Neither library's full message will do: both quote the offending text, secret or not.
        let parsed = if self.yaml {
            yaml::deserializer(&self.text)
                .and_then(|it| T::deserialize(serde_path_to_error::Deserializer::new(it, &mut track)))
                .map_err(|error| (error.location().map(|at| at.line()), yaml::message(&error)))
        } else {
            toml::Deserializer::parse(&self.text)
                .and_then(|it| T::deserialize(serde_path_to_error::Deserializer::new(it, &mut track)))
                .map_err(|error| (error.span().map(|it| line_finder(&self.text)(it.start)), error.message().to_owned()))
        };
        parsed.map_err(|(line, message)| {
            let error = Diagnostic::new(&self.path, line, reword(&message, &track.path()));
            let error = mistakes::in_type(&message).into_iter().fold(error, Diagnostic::fix);
            mistakes::explain(error, &self.text, line, if self.yaml { Syntax::Yaml } else { Syntax::Toml })
        })
    }

    /// The line of a dotted key or, if the file does not set it, of the nearest table around it. A list's items count from 1.
    pub fn line_of(&self, mut key: &str) -> Option<usize> {
        let lines = self.lines.get_or_init(|| self.index_lines());
        loop {
            if let Some(line) = lines.get(key) {
                return Some(*line);
            }
            key = key.rsplit_once('.')?.0;
        }
    }

    /// The text has parsed once already; at worst a message goes without its line.
    fn index_lines(&self) -> HashMap<String, usize> {
        if self.yaml {
            return yaml::key_lines(&self.text).into_iter().collect();
        }
        let (root, line_at) = (DeTable::parse_recoverable(&self.text).0, line_finder(&self.text));
        let (mut lines, mut tables) = (HashMap::new(), vec![(String::new(), root.get_ref())]);
        while let Some((prefix, table)) = tables.pop() {
            for (key, value) in table {
                tables.extend(value.get_ref().as_table().map(|inner| (format!("{prefix}{key}."), inner)));
                for (number, item) in (1..).zip(value.get_ref().as_array().into_iter().flatten()) {
                    tables.extend(item.get_ref().as_table().map(|inner| (format!("{prefix}{key}.{number}."), inner)));
                    lines.insert(format!("{prefix}{key}.{number}"), line_at(item.span().start));
                }
                lines.insert(format!("{prefix}{key}"), line_at(key.span().start));
            }
        }
        lines
    }
}

/// From a byte offset to its line.
fn line_finder(text: &str) -> impl Fn(usize) -> usize {
    let line_ends: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    move |offset| line_ends.partition_point(|&end| end < offset) + 1
}

/// Puts serde's message in an operator's words, and takes any quoted value out of it.
fn reword(message: &str, path: &serde_path_to_error::Path) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.replace("missing field", "missing key");
    };
    if let Some(Segment::Map { key }) = path.iter().next_back()
        && found.ends_with(&format!("unknown field `{key}`"))
    {
        return unknown_key(key, expected);
    }
    let start = ["invalid type: ", "invalid value: ", "unknown field "].iter().filter_map(|it| found.find(it)).min();
    let quote = start.and_then(|start| Some(start + found[start..].find(['"', '`'])?));
    format!("{}, expected {expected}", quote.map_or(found, |quote| found[..quote].trim_end()))
}

/// `valid` has each key that would do in backticks.
fn unknown_key(key: &str, valid: &str) -> String {
    if key == "<<" {
        return "YAML merge keys (`<<`) are not supported; repeat the keys".into();
    }
    let valid: Vec<_> = valid.split('`').skip(1).step_by(2).collect();
    if let Some(nearest) = mistakes::nearest(key, &valid) {
        return format!("unknown key `{key}`; the nearest valid key is `{nearest}`");
    }
    // A secret with a comma in it, typed without quotes, ends up as a key.
    let is_key_like = key.chars().all(|it| it.is_ascii_lowercase() || "_-".contains(it));
    let named = if is_key_like { format!(" `{key}`") } else { String::new() };
    format!("unknown key{named}; this table takes {}", valid.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(name: &str, text: &str) -> Document {
        Document::new(Path::new(name), text.into()).unwrap()
    }

    #[test]
    fn a_key_has_its_own_line_or_that_of_its_table() {
        let toml = document("a.toml", "\n[a.b]\n\"\\u0063\" = 1\nd.e = { f = [{ g = 1 }] }\n");
        let lines = ["a.b", "a.b.c", "a.b.d.e.f", "a.b.absent", "absent"].map(|key| toml.line_of(key));
        assert_eq!(lines, [Some(2), Some(3), Some(4), Some(2), None]);

        // The list is indented less than YAML 1.2 asks, which `serde_yaml` accepts.
        let yaml = document("a.yaml", "a: &x\n  b: [\n  {c: 1}\n  ]\n  c: é\nd: *x\ne: {f: 1,\n  g: 2}\nh: |\n  a: 1");
        let lines = ["a.b.c", "a.c", "d", "d.c", "e.g", "h.a"].map(|key| yaml.line_of(key));
        assert_eq!(lines, [2, 5, 6, 5, 8, 9].map(Some));
    }

    #[test]
    fn a_secret_that_resembles_serdes_own_words_is_not_quoted() {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Settings {
            _count: u8,
        }
        for secret in ["s3cret`, expected s3cret", "unknown field `s3cret`", "s3cret invalid type: s3cret"] {
            for (name, separator) in [("a.toml", " = "), ("a.yaml", ": ")] {
                for text in [format!("_count{separator}\"{secret}\""), format!("\"{secret}\"{separator}1")] {
                    let error = document(name, &text).parse::<Settings>().err().unwrap().to_string();
                    assert!(error.starts_with(&format!("{name}:1: ")) && !error.contains("s3cret"), "{error}");
                }
            }
        }
    }
}
