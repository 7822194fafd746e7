//! A source's token: how it is given, and how a config refers to it without holding it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::entry::numbered;
use crate::cli::Errors;
use crate::config::{Inputs, Secret, decode_text};

const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(Args)]
#[group(id = "source_token", multiple = false)]
pub struct Options {
    /// The variable that holds the server's token; the config gets its name
    #[arg(long, value_name = "VAR")]
    token_env: Option<String>,
    /// The file that holds the server's token; the config gets its path
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The server's token, or - for standard input; it is saved in a private file beside the config
    #[arg(long, allow_hyphen_values = true)]
    token: Option<String>,
}

pub struct Token {
    pub secret: SecretString,
    home: Home,
}

/// Where the proxy will find the token.
enum Home {
    /// A text with `${VAR}`.
    Template(String),
    File(PathBuf),
    NewFile,
}

/// The value of a `token` key. A file that was made for it is removed unless it is kept.
pub struct Reference {
    pub value: Value,
    new_file: Option<NamedTempFile>,
}

impl Options {
    pub fn read(&self) -> Result<Option<Token>, Errors> {
        let variable = |template: String| (json!(template), Home::Template(template));
        let (secret, home) = match (&self.token_env, &self.token_file, self.token.as_deref()) {
            // Not quoted: a shell may have put the token itself here.
            (Some(name), ..) if std::env::var_os(name).is_none() => {
                return Err("--token-env takes the name of an exported variable, without `$`".into());
            }
            (Some(name), ..) => variable(format!("${{{name}}}")),
            (_, Some(path), _) => (json!({ "file": path.to_string_lossy() }), Home::File(std::path::absolute(path)?)),
            (.., Some("-")) => {
                let mut bytes = Vec::new();
                io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
                (json!({ "value": decode_text(&bytes).text }), Home::NewFile)
            }
            (.., Some(text)) if text.starts_with("${") && text.find('}') == Some(text.len() - 1) => {
                variable(text.into())
            }
            (.., Some(text)) => (json!(text), Home::NewFile),
            (None, None, None) => return Ok(None),
        };
        // As the proxy will read it.
        let secret: Secret = serde_json::from_value(secret).map_err(|error| error.to_string())?;
        let secret = secret.resolve_token(Path::new(""), &mut Inputs::default());
        Ok(Some(Token { secret: secret.map_err(|why| format!("the token cannot be used: {why}"))?, home }))
    }
}

impl Token {
    /// For the config at `config`. A new file is called after the source `name`.
    pub fn refer(&self, config: &Path, name: &str) -> Result<Reference, Errors> {
        let config = std::path::absolute(config)?;
        let folder = config.parent().unwrap_or(&config);
        let file = |path: &Path| json!({ "file": path.strip_prefix(folder).unwrap_or(path).to_string_lossy() });
        match &self.home {
            Home::Template(text) => Ok(Reference { value: json!(text), new_file: None }),
            Home::File(path) => Ok(Reference { value: file(path), new_file: None }),
            Home::NewFile if self.secret.expose_secret().starts_with('#') => {
                Err("in a file, a token that starts with # is a comment; give it with --token-env".into())
            }
            Home::NewFile => {
                let is_free = |name: &String| folder.join(name).symlink_metadata().is_err();
                let name = numbered(name).map(|name| name + ".token").find(is_free).unwrap_or_default();
                // `tempfile` lets only the owner read it.
                let made =
                    tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder).and_then(|mut it| {
                        writeln!(it, "{}", self.secret.expose_secret())?;
                        Ok(it)
                    });
                let made = made.map_err(|error| format!("cannot write {name}: {error}"))?;
                Ok(Reference { value: file(made.path()), new_file: Some(made) })
            }
        }
    }
}

impl Reference {
    /// Once the config is written. Returns what the user should know.
    pub fn keep(self) -> io::Result<String> {
        Ok(match (self.new_file, self.value.get("file")) {
            (Some(file), _) => {
                format!("The server's token is in {}, which only its owner can read.", file.keep()?.1.display())
            }
            (None, Some(path)) => format!("The server's token is read from {path}."),
            (None, None) => format!("The server's token is {}, so the proxy must start with that set.", self.value),
        })
    }
}
