//! Names the slips behind errors that would otherwise not show their cause.

use std::path::{Component, Path};

use super::diagnostic::Diagnostic;

const BACKSLASH: &str = "write a path with / in place of each backslash, as this system has it";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Toml,
    Yaml,
    Json,
}

/// Adds a fix to the error at `line` of `text`, if that line shows a known slip.
pub fn explain(error: Diagnostic, text: &str, line: Option<usize>, syntax: Syntax) -> Diagnostic {
    if text.contains('\0') {
        return error.fix("the file looks like UTF-16; save it as UTF-8");
    }
    let line = line.and_then(|line| text.lines().nth(line.saturating_sub(1))).unwrap_or_default();
    match in_line(line, syntax) {
        Some(fix) => error.fix(fix),
        None => error,
    }
}

fn in_line(line: &str, syntax: Syntax) -> Option<String> {
    let code = line.trim_start();
    // Text pasted from a web page looks right and is not.
    let is_odd = |it: &char| "“”‘’„«»：＝\u{200b}\u{feff}".contains(*it) || (it.is_whitespace() && !it.is_ascii());
    if let Some(odd) = line.chars().find(is_odd).or(code.chars().next().filter(|it| "–—•".contains(*it))) {
        let plain = match odd {
            '\u{200b}' | '\u{feff}' => return Some(format!("remove the invisible U+{:04X}", u32::from(odd))),
            '：' | '＝' | '–' | '—' | '•' => "`:`, `=` or `-`",
            _ => "space or quote",
        };
        return Some(format!("type a plain {plain} in place of U+{:04X}", u32::from(odd)));
    }
    let is_indented_by_tab = line[..line.len() - code.len()].contains('\t') || code.starts_with("-\t");
    let after_key = code.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "_-".contains(it));
    let has_key = after_key.len() < code.len();
    let fix = match syntax {
        Syntax::Yaml if is_indented_by_tab => "indent with spaces, since YAML allows no tab there",
        _ if code.starts_with("```") => "remove this line of Markdown",
        _ if code.starts_with("<<<<<<<") => "resolve this merge conflict",
        Syntax::Json if code.starts_with(['/', '#']) || line.contains(" //") => {
            "remove the comment, since JSON has none"
        }
        Syntax::Json if code.trim_start_matches(['{', '[']).starts_with('\'') || line.contains(": '") => {
            "JSON takes only double quotes"
        }
        _ if code.starts_with("//") || code.starts_with(';') => "start a comment with #",
        Syntax::Toml if has_key && after_key.starts_with(':') => "write `key = value`, or name the file .yaml",
        Syntax::Yaml if has_key && after_key.trim_start().starts_with('=') => {
            "write `key: value`, or name the file .toml"
        }
        Syntax::Yaml if has_key && after_key.strip_prefix(':').is_some_and(|it| it.starts_with(|it| it != ' ')) => {
            "put a space after the colon"
        }
        Syntax::Yaml if ["[*", ", *", "- *", ": *"].iter().any(|it| line.contains(it)) => {
            "put quotes around a value that starts with *"
        }
        _ if line.replace("\\\"", "").contains('\\') => BACKSLASH,
        _ => return None,
    };
    Some(fix.into())
}

/// The fix for what the parser says of a value of the wrong type.
pub fn in_type(message: &str) -> Option<&'static str> {
    let fixes = [
        ("expected a sequence", "write a list, with each entry on its own, as in [\"a\", \"b\"]"),
        ("wanted string or table", "write one of the words that this key takes, in quotes"),
    ];
    fixes.into_iter().find(|(said, _)| message.contains(said)).map(|(_, fix)| fix)
}

/// Why a path that leads nowhere was never going to.
pub fn in_path(path: &Path) -> Option<&'static str> {
    let text = path.to_string_lossy();
    let names =
        || path.components().filter_map(|it| if let Component::Normal(name) = it { name.to_str() } else { None });
    // Between double quotes, the backslash of `cards\notes.json` has become a line break.
    if text.contains(|it: char| it == '\\' || it.is_control()) {
        Some(BACKSLASH)
    } else if names().any(|name| matches!(name.as_bytes(), [drive, b':'] if drive.is_ascii_alphabetic())) {
        Some("this system has no drive letters; write the path as it has it")
    } else if names().any(|name| name == "~" || name.starts_with(['$', '%'])) {
        Some("only ${NAME} is expanded in a path, so write ${HOME} for ~")
    } else if text.contains(['"', '“', '”', '‘']) {
        Some("its quotes count as part of the path; use plain ones, once")
    } else {
        None
    }
}

/// The one of `valid` that `key` is a slip for, if there is one.
pub fn nearest<'a>(key: &str, valid: &[&'a str]) -> Option<&'a str> {
    let letters = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let distances = valid.iter().map(|it| (strsim::damerau_levenshtein(&letters(key), &letters(it)), *it));
    let near = distances.filter(|(distance, it)| *distance <= (it.len() / 4).clamp(1, 3));
    near.min_by_key(|(distance, _)| *distance).map(|(_, it)| it)
}
