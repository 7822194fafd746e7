//! `legation mcp`: the MCP tools, on standard input and output.

use std::sync::Arc;

use clap::Args;
use futures_util::FutureExt;
use rmcp::ServiceExt;

use super::Errors;
use super::client::{Client, Connection};
use crate::a2a::Operation;
use crate::mcp::{Call, MAX_DISCOVERED, Reply, Tools};

#[derive(Args)]
pub struct Mcp {
    /// Leave out the tools that send and cancel
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn mcp(Mcp { read_only, connection }: Mcp) -> Result<(), Errors> {
    let client = Arc::new(Client::new(&connection)?);
    let tools = Tools::new(read_only, move |call| make(client.clone(), call).boxed());
    let service =
        tools.serve(rmcp::transport::stdio()).await.map_err(|error| format!("no MCP host connected: {error}"))?;
    Ok(service.waiting().await.map(drop).map_err(|error| error.to_string())?)
}

async fn make(client: Arc<Client>, call: Call) -> Result<Reply, String> {
    match call {
        Call::Discover { query, tag } => {
            client.discover(&query, tag.as_slice(), MAX_DISCOVERED).await.map(Reply::Agents)
        }
        Call::Send(message) => client.send(&message, |_| {}).await.map(Reply::Task),
        Call::Task { operation: Operation::CancelTask, agent, id } => client.cancel(&agent, &id).await.map(Reply::Task),
        Call::Task { agent, id, .. } => client.task(&agent, &id).await.map(Reply::Task),
    }
}
