//! The command line: one file per command.

mod access;
mod add;
mod approvals;
mod backup;
mod check;
mod client;
mod discover;
mod edit;
mod history;
mod init;
mod mcp;
mod pair;
mod progress;
mod records;
mod run;
mod send;
mod sources;
mod status;
mod stop;
mod table;
mod task;
mod terminal;
mod token;
mod usage;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{self, Diagnostics};
use crate::egress::{Dialer, Dns, Guard, SystemRoots};
use crate::gateway::Verdict;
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
    /// Look at some URLs, and write a first config for them
    Init(sources::Options),
    /// Look at some URLs, and add them to the config
    Add(sources::Options),
    /// Serve, and reload whenever the config changes
    Run {
        #[command(flatten)]
        file: ConfigFile,
        /// Take the listeners of a running legation, once that gets SIGQUIT
        #[arg(long)]
        upgrade: bool,
    },
    /// Check the config, and with --probe its sources
    Check(check::Check),
    /// Show who may call what
    Access(access::Options),
    /// Show a running proxy's sources, agents and errors
    Status(status::Options),
    /// Show who sent what, with refusals, approvals, stops, pairings and reloads
    History(history::Options),
    /// Show sends, failures and bytes for each day, caller and agent
    Usage(usage::Options),
    /// Refuse a caller, or sends to an agent, and cancel their unfinished tasks
    Stop(stop::Options),
    /// Lift a stop
    Resume(stop::Target),
    /// Copy the state file, also while the proxy runs
    Backup(backup::Options),
    /// Put a copy of the state file back, keeping what has been revoked or stopped since
    Restore(backup::Options),
    /// Make a token for a caller, and the line that admits it
    Token,
    /// Let a partner join with a single-use code, or join one
    #[command(subcommand)]
    Pair(pair::Pair),
    /// List or search the agents of a proxy
    Discover(discover::Discover),
    /// Send a message to an agent, and print its answer
    Send(send::Options),
    /// Show a task
    Task(task::Options),
    /// Cancel a task
    Cancel(task::Options),
    /// List the sends that wait for your decision
    Approvals(approvals::Listing),
    /// Let a waiting send go to its agent
    Approve(approvals::Decision),
    /// Reject a waiting send
    Deny(approvals::Decision),
    /// Offer a proxy's agents as MCP tools, on standard input and output
    Mcp(mcp::Mcp),
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct ConfigFile {
    /// The main config file, in TOML or YAML
    #[arg(short, long, value_name = "FILE", env = "LEGATION_CONFIG", default_value = "legation.toml")]
    config: PathBuf,
}

#[derive(Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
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

impl From<&str> for Errors {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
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

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Errors> {
    // Through a buffer, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "legation", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn block_on<T>(work: impl Future<Output = Result<T, Errors>>) -> Result<T, Errors> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// For an address that the user typed, which is trusted as a local agent's is.
fn direct_dialer() -> Result<Dialer, Errors> {
    Ok(Dialer::new(&SystemRoots::read()?, &Arc::new(Dns::new(Vec::new())), Guard::for_agents()))
}

/// Runs the `legation` command with these arguments, of which the first is the program's name.
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Run { file, upgrade } => run::run(file.config, upgrade),
        Command::Init(options) => block_on(init::init(options)),
        Command::Add(options) => block_on(add::add(options)),
        Command::Check(options) => block_on(check::check(options)),
        Command::Status(options) => block_on(status::status(options)),
        Command::History(options) => block_on(history::history(options)),
        Command::Usage(options) => block_on(usage::usage(options)),
        Command::Stop(options) => block_on(stop::stop(options)),
        Command::Resume(target) => block_on(stop::resume(target)),
        Command::Backup(options) => backup::backup(options),
        Command::Restore(options) => backup::restore(options),
        Command::Token => token::token(),
        Command::Pair(command) => block_on(pair::pair(command)),
        Command::Discover(options) => block_on(discover::discover(options)),
        Command::Send(options) => block_on(send::send(options)),
        Command::Task(options) => block_on(task::task(options)),
        Command::Cancel(options) => block_on(task::cancel(options)),
        Command::Access(options) => access::access(options),
        Command::Approvals(options) => block_on(approvals::list(options)),
        Command::Approve(options) => block_on(approvals::decide(options, Verdict::Approve)),
        Command::Deny(options) => block_on(approvals::decide(options, Verdict::Deny)),
        Command::Mcp(options) => block_on(mcp::mcp(options)),
        Command::Schema => writeln!(io::stdout(), "{:#}", config::json_schema()).map_err(Into::into),
        Command::Completions { shell } => print_completions(shell),
    };
    let Err(Errors(causes)) = outcome else { return ExitCode::SUCCESS };
    causes.iter().for_each(|cause| drop(writeln!(io::stderr(), "error: {cause}")));
    ExitCode::FAILURE
}
