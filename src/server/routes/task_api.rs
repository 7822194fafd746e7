//! The plain task API under `/api/a2a`. Every route needs a token.

use std::sync::Arc;

use http::Method;
use percent_encoding::percent_decode_str;

use super::decode::CallRoute;
use super::search;
use crate::a2a::Operation;
use crate::catalog::Document;
use crate::gateway::{self, Principal, ProxyError};
use crate::runtime::Snapshot;
use crate::telemetry::AccessRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    ProxyCard,
    Agents,
    Card(&'a str),
    Start(&'a str),
    Task(&'a str),
}

impl<'a> Route<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        match path.strip_prefix("/api/a2a/")?.splitn(4, '/').collect::<Vec<_>>()[..] {
            ["agent.json"] => Some(Self::ProxyCard),
            ["agents"] => Some(Self::Agents),
            ["agents", name] | ["sessions", name, "agent.json"] => Some(Self::Card(name)),
            ["sessions", name, "tasks"] => Some(Self::Start(name)),
            ["tasks", id] => Some(Self::Task(id)),
            _ => None,
        }
    }

    /// The call that this is, or else the methods that the route takes.
    pub fn call_route(self, method: &Method, streams: bool) -> Result<CallRoute<'a>, Vec<&'static str>> {
        let task = |id, operation| CallRoute::Task { id: percent_decode_str(id).decode_utf8_lossy().into(), operation };
        match (self, method) {
            (Self::Start(agent), &Method::POST) => {
                let operation = if streams { Operation::SendStreaming } else { Operation::Send };
                Ok(CallRoute::NewTask { agent, operation })
            }
            (Self::Task(id), &Method::GET) => Ok(task(id, Operation::GetTask)),
            (Self::Task(id), &Method::DELETE) => Ok(task(id, Operation::CancelTask)),
            (Self::Start(_), _) => Err(vec!["POST"]),
            (Self::Task(_), _) => Err(vec!["GET", "DELETE"]),
            _ => Err(vec!["GET", "HEAD"]),
        }
    }

    pub fn is_document(self) -> bool {
        matches!(self, Self::ProxyCard | Self::Agents | Self::Card(_))
    }

    pub async fn document(
        self,
        snapshot: &Arc<Snapshot>,
        principal: &Principal,
        record: &mut AccessRecord,
    ) -> Result<Document, ProxyError> {
        let (caller, is_proxy_card) = (principal.require_token()?.caller.clone(), self == Self::ProxyCard);
        if let Self::Card(name) = self {
            return gateway::find(snapshot, principal, name, record)?
                .plain_card(&snapshot.setup.config)
                .ok_or_else(ProxyError::no_card);
        }
        search::in_account(snapshot, principal, record, move |Snapshot { catalog, setup, .. }, _| {
            Ok(if is_proxy_card {
                catalog.plain_card(&caller, &setup.config)
            } else {
                catalog.plain_agents(&caller, &setup.config)
            })
        })
        .await
    }
}
