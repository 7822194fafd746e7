//! Writes untrusted text so that it cannot control the terminal.

use std::io::{self, Write};

use crate::telemetry::printable;

/// Control characters, and bidirectional overrides.
fn is_unsafe(letter: char) -> bool {
    (letter.is_control() && !matches!(letter, '\n' | '\t'))
        || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Keeps lines, tabs and every script. The escapes are JSON's, so JSON stays what it was.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        if is_unsafe(letter) { escaped += &format!("\\u{:04x}", u32::from(letter)) } else { escaped.push(letter) }
    }
    escaped
}

/// A line of the command's result. Line breaks are escaped too, so the text cannot forge another.
pub fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

/// A line for the person, on standard error.
pub fn say(text: &str) -> io::Result<()> {
    writeln!(io::stderr(), "{}", printable(text))
}

pub fn print_json(json: &str) -> io::Result<()> {
    // In JSON a bare carriage return is only white space.
    writeln!(io::stdout(), "{}", escape(&json.replace('\r', "")))
}

/// One object to a line.
pub fn print_json_lines<T: serde::Serialize>(items: &[T]) -> io::Result<()> {
    items.iter().try_for_each(|item| print_json(&serde_json::to_string(item)?))
}
