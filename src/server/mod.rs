//! The Pingora services: HTTP in, HTTP out.

mod admin;
mod app;
mod browser;
mod calls;
mod documents;
mod exchange;
mod forwarded;
mod listeners;
mod public;
mod route;
mod stream;

pub use listeners::{Server, Sockets};
