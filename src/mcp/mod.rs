//! A proxy's agents as four MCP tools. `legation mcp` and `POST /mcp` each bring a way to make the calls.

mod report;
mod tools;

pub use tools::{Call, MAX_DISCOVERED, Message, Reply, Tools};
