//! A caller's request: checked once, then written in whichever dialect its agent speaks.

use std::sync::Arc;

use bytes::Bytes;

use super::grpc::Schema;
use super::jsonrpc::{Envelope, Id};
use super::{bridge, grpc, jsonrpc, rest, v03};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::model::refs;
use crate::a2a::{
    Binding, Dialect, IdMap, ListFilter, Operation, Outbound, ProtocolError, RequestRefs, Version, repair,
};

/// A request as it arrived. It is kept, since it may have to be written in a second dialect.
#[derive(Clone)]
pub enum Inbound {
    JsonRpc(Bytes),
    Rest(Arc<rest::Route>, Bytes),
    /// Params in the model: those of a gRPC message, or ones that the proxy wrote.
    Model(Operation, Bytes),
}

/// Who is to be answered, and how. It is filled in as far as the request can be read.
#[derive(Clone)]
pub struct ReplyFormat {
    pub dialect: Dialect,
    pub operation: Option<Operation>,
    pub id: Id,
    /// For a call that knows its task or context by an id of the proxy's.
    pub ids: Option<Arc<IdMap>>,
}

/// A request in the caller's dialect.
pub struct Request<'a> {
    pub operation: Operation,
    dialect: Dialect,
    params: Object<'a>,
    /// The bytes that it came as, while they still say all of it.
    original: Option<&'a Bytes>,
}

impl ReplyFormat {
    /// For a result that the proxy reads or writes itself. The bodies of HTTP+JSON are the model's.
    pub fn model(operation: Operation) -> Self {
        Self { operation: Some(operation), ..Self::using(Binding::Rest) }
    }

    pub fn using(binding: Binding) -> Self {
        let dialect = Dialect::of(binding, Version::V1).expect("every binding has a 1.0 dialect");
        Self { dialect, operation: None, id: Id::default(), ids: None }
    }
}

impl Inbound {
    /// Also returns the message's `tenant`, by which a gRPC caller names the agent.
    pub fn from_grpc(operation: Operation, message: &[u8]) -> Result<(Self, String), ProtocolError> {
        let json = Schema::of_request(operation).decode(message)?;
        let tenant = Json::parse(&json, Strictness::Outermost)?
            .into_object("the message")?
            .text("tenant")
            .unwrap_or_default()
            .into();
        Ok((Self::Model(operation, json.into()), tenant))
    }

    pub fn of_model(operation: Operation, params: Object<'_>) -> Self {
        Self::Model(operation, Json::Object(params).to_vec().into())
    }

    pub fn body(&self) -> &Bytes {
        let (Self::JsonRpc(body) | Self::Rest(_, body) | Self::Model(_, body)) = self;
        body
    }

    pub fn read(&self, format: &mut ReplyFormat) -> Result<Request<'_>, ProtocolError> {
        let (operation, params, original) = match self {
            Self::JsonRpc(body) => {
                let mut envelope = Envelope::parse(body)?;
                format.id = std::mem::take(&mut envelope.id);
                let (operation, version) = envelope.operation()?;
                format.dialect = Dialect::JsonRpc(version);
                (operation, envelope.into_params(), Some(body))
            }
            Self::Rest(route, body) => {
                (route.operation(), rest::read_params(route, body), Some(body).filter(|_| route.operation().sends()))
            }
            Self::Model(operation, json) => (
                *operation,
                Json::parse(json, Strictness::Unambiguous).and_then(|it| it.into_object("the message")),
                None,
            ),
        };
        format.operation.get_or_insert(operation);
        let dialect = if matches!(self, Self::Model(..)) { Dialect::JsonRpc(Version::V1) } else { format.dialect };
        let mut params = params?;
        let original = if strip_tenant(&mut params) { None } else { original };
        Ok(Request { operation, dialect, params, original })
    }
}

impl<'a> Request<'a> {
    /// A request of the proxy's own.
    pub fn get_task(id: &str) -> Self {
        let params = Object::from([("id", Json::string(id))]);
        Self { operation: Operation::GetTask, dialect: Dialect::JsonRpc(Version::V1), params, original: None }
    }

    pub fn cancel_task(id: &str) -> Self {
        Self { operation: Operation::CancelTask, ..Self::get_task(id) }
    }

    pub fn subscribe(id: &str) -> Self {
        Self { operation: Operation::Subscribe, ..Self::get_task(id) }
    }

    /// The same get or cancel, for an agent that finds a task by its context.
    #[must_use]
    pub fn in_context(mut self, id: &str) -> Self {
        self.params.set("contextId", Json::string(id));
        Self { original: None, ..self }
    }

    /// The same send, with its answer as a stream.
    #[must_use]
    pub fn streaming(self) -> Self {
        Self { operation: Operation::SendStreaming, original: None, ..self }
    }

    /// Checks the params and returns what they refer to.
    pub fn inspect(&self) -> Result<RequestRefs, ProtocolError> {
        refs::inspect(&self.params, self.operation, self.dialect.version())
    }

    pub fn into_model(mut self) -> Result<Object<'a>, ProtocolError> {
        self.translate_to_model().map(|()| self.params)
    }

    fn translate_to_model(&mut self) -> Result<(), ProtocolError> {
        if !self.dialect.is_like_model() {
            v03::read::params(self.operation, &mut self.params)?;
            // Flattening a webhook can bring one to the top.
            strip_tenant(&mut self.params);
        }
        Ok(())
    }

    pub fn list_filter(&self) -> Result<ListFilter, ProtocolError> {
        ListFilter::read(&self.params)
    }

    pub fn write(mut self, to: Dialect, tenant: Option<&str>, id: &Id) -> Result<Outbound, ProtocolError> {
        if repair::complete_request(&mut self.params, self.dialect.version()) {
            self.original = None;
        }
        if self.dialect != to {
            self.translate_to_model()?;
        }
        let Self { operation, dialect: from, mut params, original } = self;
        match to {
            Dialect::JsonRpc(Version::V03) if from != to => v03::write::params(operation, &mut params)?,
            Dialect::RestV03 => v03::rest::write_params(operation, &mut params)?,
            Dialect::Bridge => bridge::write_params(operation, &mut params)?,
            _ => {}
        }
        let tenant = tenant.filter(|_| to.is_like_model());
        let original = original.filter(|_| from == to).cloned();
        if to.binding() == Binding::Rest {
            let outbound = rest::write_request(operation, params, tenant, to.version())?;
            return Ok(Outbound { body: original.or(outbound.body), ..outbound });
        }
        if let Some(tenant) = tenant {
            params.set("tenant", Json::string(tenant));
        }
        let (path, body) = match (to, original.filter(|_| tenant.is_none())) {
            (_, Some(original)) => (String::new(), original),
            (Dialect::Grpc, None) => {
                let message = Schema::of_request(operation).encode(&Json::Object(params).to_vec())?;
                (grpc::path_of(operation), grpc::frame(&message))
            }
            _ => (String::new(), jsonrpc::request_body(id, operation.method(to.version()), params).into()),
        };
        Ok(Outbound { method: "POST", path, query: String::new(), body: Some(body) })
    }
}

/// The caller never chooses the upstream tenant. Returns whether it had tried to.
fn strip_tenant(params: &mut Object<'_>) -> bool {
    let webhook = params.object_mut("configuration").and_then(|it| it.object_mut("taskPushNotificationConfig"));
    webhook.and_then(|webhook| webhook.take("tenant")).is_some() | params.take("tenant").is_some()
}
