//! One codec for each dialect. `request.rs` and `reply.rs` take a call through them.

pub mod bridge;
pub mod chat;
pub mod grpc;
pub mod jsonrpc;
pub mod notification;
pub mod outbound;
pub mod reply;
pub mod request;
pub mod rest;
#[cfg(test)]
mod round_trips;
pub mod swarmclaw;
pub mod task_api;
pub mod v03;
