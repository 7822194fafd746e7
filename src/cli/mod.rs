//! The command line: one file per command.

mod check;
mod pair;
mod run;
mod table;
mod token;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand};

use crate::config::Diagnostics;
use crate::egress::{Connector, Dialer, Dns, Guard};
use crate::store::Unavailable;
use crate::telemetry::printable;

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
    Run {
        #[command(flatten)]
        file: ConfigFile,
        /// Take the listeners of a running legation, once that gets SIGQUIT
        #[arg(long)]
        upgrade: bool,
    },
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
    /// Let a partner join with a single-use code, or join one
    #[command(subcommand)]
    Pair(pair::Pair),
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
        Self(vec![printable(&cause)])
    }
}

impl From<io::Error> for Errors {
    fn from(error: io::Error) -> Self {
        error.to_string().into()
    }
}

impl From<Unavailable> for Errors {
    fn from(cause: Unavailable) -> Self {
        format!("cannot use the state: {cause}").into()
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, Errors>>) -> Result<T, Errors> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// For an address that the user typed, which is trusted as a local agent's is.
fn direct_dialer() -> Result<Dialer, Errors> {
    Ok(Dialer::new(&Connector::new()?, &Arc::new(Dns::new(Vec::new())), Guard::for_agents()))
}

/// Runs the `legation` command with these arguments, of which the first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run { file, upgrade } => run::run(file.config, upgrade),
        Command::Check { file, strict } => check::check(&file.config, strict),
        Command::Token => token::token(),
        Command::Pair(command) => pair::pair(command),
    };
    let Err(Errors(causes)) = outcome else { return ExitCode::SUCCESS };
    causes.iter().for_each(|cause| drop(writeln!(io::stderr(), "error: {cause}")));
    ExitCode::FAILURE
}
