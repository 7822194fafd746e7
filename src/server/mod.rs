//! The Pingora services: HTTP in, HTTP out.

mod admin;
mod app;
mod batch;
mod browser;
mod calls;
mod documents;
mod exchange;
mod forwarded;
mod head;
mod listeners;
mod public;
mod reply;
mod route;
mod stream;

pub use listeners::{Server, Sockets};
