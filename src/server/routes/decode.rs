//! The routes that are calls: what each one's head says, and how its body becomes a request.

use bytes::Bytes;

use crate::a2a::{Binding, Inbound, Operation, ReplyFormat, grpc, rest, task_api};
use crate::access::offload;
use crate::boxed::boxed;
use crate::config::Config;
use crate::gateway::{Addressee, Admitted, Decoded, Intent, ProxyError, Reason, ResponseItem};

pub enum CallRoute<'a> {
    JsonRpc {
        agent: &'a str,
    },
    Rest {
        agent: &'a str,
        route: rest::Route,
    },
    /// The agent is named in the message. `None` for an unknown method.
    Grpc(Option<Operation>),
    /// A send of the plain task API.
    NewTask {
        agent: &'a str,
        operation: Operation,
    },
    /// A get or cancel of the plain task API, which names no agent.
    Task {
        id: String,
        operation: Operation,
    },
}

impl CallRoute<'_> {
    pub fn intent(&self) -> Intent<'_> {
        let (agent, operation) = match self {
            Self::JsonRpc { agent } => (Some(*agent), None),
            Self::Rest { agent, route } => (Some(*agent), Some(route.operation())),
            // An unknown method is no cancel, which is all that admission asks.
            Self::Grpc(operation) => (None, operation.or(Some(Operation::GetTask))),
            Self::NewTask { agent, operation } => (Some(*agent), Some(*operation)),
            Self::Task { operation, .. } => (None, Some(*operation)),
        };
        Intent { agent, operation, needs_token: matches!(self, Self::NewTask { .. } | Self::Task { .. }) }
    }

    pub fn reply_format(&self) -> ReplyFormat {
        ReplyFormat::using(match self {
            Self::JsonRpc { .. } => Binding::JsonRpc,
            Self::Rest { .. } | Self::NewTask { .. } | Self::Task { .. } => Binding::Rest,
            Self::Grpc(_) => Binding::Grpc,
        })
    }

    /// What a result that is not a stream becomes.
    pub fn result_shape(&self) -> fn(ResponseItem) -> ResponseItem {
        match self {
            Self::NewTask { operation: Operation::Send, .. } => |item| match item {
                ResponseItem::Result(result) => ResponseItem::Result(task_api::bare_task(result)),
                item => item,
            },
            _ => |item| item,
        }
    }

    pub async fn decode(self, body: Bytes, admitted: &Admitted, config: &Config) -> Result<Decoded, ProxyError> {
        let (inbound, addressee, needs_record) = match self {
            Self::JsonRpc { .. } => (Inbound::JsonRpc(body), Addressee::InHead, false),
            Self::Rest { route, .. } => (Inbound::Rest(route.into(), body), Addressee::InHead, false),
            Self::Grpc(operation) => {
                let operation = operation.ok_or_else(grpc::unknown_method)?;
                return boxed(|| decode_grpc(operation, body, config)).await;
            }
            Self::NewTask { operation, .. } => {
                let at_once = admitted.can_return_at_once(config);
                (
                    offload(body.len(), move || task_api::read_send(&body, operation, at_once)).await?,
                    Addressee::InHead,
                    true,
                )
            }
            Self::Task { id, operation } => (task_api::about_task(operation, &id), Addressee::OfTask(id), true),
        };
        Ok(Decoded { needs_record, ..Decoded::new(inbound, addressee) })
    }
}

async fn decode_grpc(operation: Operation, body: Bytes, config: &Config) -> Result<Decoded, ProxyError> {
    let cut_off = || ProxyError::new(Reason::BadRequest, "the body is not exactly one gRPC message");
    let (prefix, message) = body.split_first_chunk().ok_or_else(cut_off)?;
    match grpc::plain_length(*prefix) {
        Some(length) if length == message.len() => {}
        Some(_) => return Err(cut_off()),
        None => return Err(ProxyError::new(Reason::UnsupportedBody, "send the message without compression")),
    }
    let bytes = body.len();
    let (inbound, tenant) = offload(bytes, move || Inbound::from_grpc(operation, &body[grpc::PREFIX_BYTES..])).await?;
    let name = Some(tenant).filter(|it| !it.is_empty()).or_else(|| config.catalog.default_agent.clone());
    let name = name.ok_or_else(|| ProxyError::new(Reason::NotFound, "name the agent in `tenant`, as its card does"))?;
    Ok(Decoded::new(inbound, Addressee::InBody { name, bytes }))
}
