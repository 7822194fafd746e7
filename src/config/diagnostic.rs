//! Errors and warnings about a config, each with its place and, where one is known, its fix.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::document::Document;
use crate::telemetry::printable;

/// Past this many, the rest are only counted.
const MAX_LISTED: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    location: String,
    message: String,
    fix: Option<String>,
}

impl Diagnostic {
    pub(super) fn new(file: &Path, line: Option<usize>, message: impl Into<String>) -> Self {
        let location = match line {
            Some(line) => format!("{}:{line}", file.display()),
            None => file.display().to_string(),
        };
        Self { location, message: message.into(), fix: None }
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    #[must_use]
    pub fn adding(self, consequence: &str) -> Self {
        Self { message: format!("{}, so {consequence}", self.message), ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", printable(&self.location), printable(&self.message))?;
        self.fix.iter().try_for_each(|fix| write!(formatter, ". Fix: {}", printable(fix)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    listed: Vec<Diagnostic>,
    unlisted: usize,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push(diagnostic);
        } else {
            self.unlisted += 1;
        }
    }

    /// Keeps the error, so that one run reports every mistake.
    pub(super) fn keep<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn count(&self) -> usize {
        self.listed.len() + self.unlisted
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn lines(&self) -> Vec<String> {
        let rest = (self.unlisted > 0).then(|| format!("and {} more", self.unlisted));
        self.listed.iter().map(Diagnostic::to_string).chain(rest).collect()
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, more: I) {
        more.into_iter().for_each(|diagnostic| self.push(diagnostic));
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { listed: vec![diagnostic], unlisted: 0 }
    }
}

/// A key in a config file, such as `agents.notes.policy`.
#[derive(Clone)]
pub struct Place {
    document: Arc<Document>,
    key: String,
}

impl Place {
    pub(super) fn new(document: &Arc<Document>, key: &str) -> Self {
        Self { document: document.clone(), key: key.to_owned() }
    }

    #[must_use]
    pub fn at(&self, key: &str) -> Self {
        Self {
            document: self.document.clone(),
            key: if self.key.is_empty() { key.into() } else { format!("{}.{key}", self.key) },
        }
    }

    pub fn says(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic::new(self.document.path(), self.document.line_of(&self.key), format!("{}: {message}", self.key))
    }

    /// The line that sets `key`, in this file's syntax. `value` must be valid in both.
    pub fn setting(&self, key: &str, value: &str) -> String {
        format!("`{key}{} {value}`", if self.document.is_yaml() { ":" } else { " =" })
    }

    /// The folder that relative paths in this file start from.
    pub(super) fn folder(&self) -> &Path {
        self.document.path().parent().unwrap_or(Path::new(""))
    }

    pub(super) fn file_and_line(&self) -> String {
        self.says("").location
    }
}
