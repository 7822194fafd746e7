//! The command line: one file per command.

mod check;
mod run;
mod token;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::Diagnostics;

/// A federation proxy for A2A agents: one catalog and one URL for many deployments.
#[derive(Parser)]
#[command(name = "legation", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve, and reload whenever the config changes
    Run(ConfigFile),
    /// Check the config without using the network
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Make a token for a caller, and the line that admits it
    Token,
}

#[derive(Args)]
struct ConfigFile {
    /// The main config file, in TOML or YAML
    #[arg(short, long, value_name = "FILE", env = "LEGATION_CONFIG", default_value = "legation.toml")]
    config: PathBuf,
}

/// Why a command failed, a line for each cause.
struct Errors(Vec<String>);

impl From<Diagnostics> for Errors {
    fn from(diagnostics: Diagnostics) -> Self {
        Self(diagnostics.lines())
    }
}

impl From<String> for Errors {
    fn from(cause: String) -> Self {
        Self(vec![cause])
    }
}

impl From<io::Error> for Errors {
    fn from(error: io::Error) -> Self {
        error.to_string().into()
    }
}

/// Runs the `legation` command with these arguments, of which the first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run(file) => run::run(file.config),
        Command::Check { file, strict } => check::check(&file.config, strict),
        Command::Token => token::token(),
    };
    let Err(Errors(causes)) = outcome else { return ExitCode::SUCCESS };
    causes.iter().for_each(|cause| drop(writeln!(io::stderr(), "error: {cause}")));
    ExitCode::FAILURE
}
