//! A federation proxy for A2A (Agent2Agent) agents.
//!
//! The stable interface is the config, the command line, the routes and the metrics. This
//! library exists so that the binary and the demo can share one entry point.
//! `docs/architecture.md` gives the order in which the modules may import each other.

mod a2a;
mod access;
mod boxed;
mod catalog;
mod cli;
mod config;
mod egress;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod http1;
mod link;
mod mcp;
mod runtime;
mod server;
mod store;
mod tasks;
mod telemetry;
mod upstream;

pub use cli::main;
