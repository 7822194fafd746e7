//! The real binary, driven over sockets against mocks on loopback.

mod callers;
mod cards;
mod commands;
mod config;
mod discovery;
mod forwarding;
mod guard;
mod harness;
mod lifecycle;
mod limits;
mod observing;
mod refusals;
mod reload;
mod streams;
