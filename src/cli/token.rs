//! `legation token`.

use std::io::{self, Write};

use super::Errors;
use crate::access::{TokenHash, generate_token};

pub fn token() -> Result<(), Errors> {
    let token = generate_token()?;
    let hash = TokenHash::of(token.as_bytes()).to_config();
    // The advice goes to standard error, so that a script can take the two lines.
    writeln!(io::stderr(), "Give the first line to the caller, and paste the second under its [callers.NAME].")?;
    Ok(writeln!(io::stdout(), "{token}\ntokens = [\"{hash}\"]")?)
}
