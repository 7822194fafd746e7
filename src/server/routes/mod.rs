//! What answers each path. Routes only decode and encode; `call.rs` takes every call through the gateway.

pub mod admin;
mod approvals;
mod call;
mod chat;
mod decode;
mod documents;
mod encode;
mod hooks;
mod link;
mod mcp;
mod page;
mod pair;
pub mod path;
mod probes;
pub mod public;
mod registry;
mod search;
mod stream;
mod task_api;
