//! Step 3: what the body asks for.

use bytes::Bytes;
use http::{HeaderMap, HeaderName};

use super::{Refusal, Target};
use crate::a2a::jsonrpc::{Id, Request};
use crate::a2a::{Code, Fault, Operation, Subjects, Version};
use crate::telemetry::Record;
use crate::upstream::CallerHeaders;

static A2A_VERSION: HeaderName = HeaderName::from_static("a2a-version");

/// A request that means one thing to every agent.
pub struct Call {
    pub(super) operation: Operation,
    pub(super) version: Version,
    pub(super) subjects: Subjects,
    /// As the agent will get it.
    pub(super) body: Bytes,
    pub(super) headers: CallerHeaders,
}

/// How to word an answer to this caller. It is filled in as far as the request can be read.
#[derive(Default)]
pub struct Manner {
    pub id: Id,
    /// The 0.3 Python client reads a streaming call's answer as a stream, even an error.
    pub expects_events: bool,
}

pub fn parse(
    body: Bytes,
    headers: &HeaderMap,
    query: Option<&str>,
    target: &Target,
    manner: &mut Manner,
    record: &mut Record,
) -> Result<Call, Refusal> {
    let request = Request::parse(&body)?;
    manner.id = request.id.clone();
    let method = request.operation();
    if let Ok((operation, version)) = method {
        record.operation = operation.name();
        manner.expects_events = operation.streams() && version == Version::V03;
    }
    // The method's name decides the version, so the label only has to be one that we speak.
    if let Some(label) =
        version_labels(headers, query).find(|label| !label.trim().is_empty() && Version::parse(label).is_none())
    {
        let message = format!("A2A version `{label:.16}` is not supported; use 1.0 or 0.3");
        return Err(Fault::new(Code::VERSION_NOT_SUPPORTED, message).into());
    }
    let (operation, version) = method?;
    let subjects = request.inspect(operation, version)?;
    let endpoint = target.agent.served.as_ref().map(|served| served.endpoint(version));
    let tenant = endpoint.and_then(|it| it.tenant.as_deref()).filter(|_| version == Version::V1);
    let body = request.with_tenant(tenant).map_or_else(|| body.clone(), Bytes::from);
    Ok(Call { operation, version, subjects, body, headers: CallerHeaders::pick(headers, &target.agent.link) })
}

/// The specification allows the version in a header or in the query.
fn version_labels<'a>(headers: &'a HeaderMap, query: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let in_headers = headers.get_all(&A2A_VERSION).into_iter().map(|value| value.to_str().unwrap_or("?"));
    let pairs = query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    in_headers.chain(pairs.filter(|(key, _)| A2A_VERSION == *key).map(|(_, value)| value))
}
