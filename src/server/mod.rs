//! The Pingora services: HTTP in, HTTP out.

mod http;
mod hubs;
mod listener;
mod routes;

pub use hubs::dial_hubs;
pub use listener::service::Server;
pub use listener::sockets::Sockets;
#[cfg(any(test, fuzzing))]
pub use routes::path::Route;
