//! Step 3: what the request asks for, and how its agent is to be asked.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::{Refusal, Target};
use crate::a2a::{Asker, Code, Dialect, Fault, Inbound, Operation, Outbound, Subjects, Version};
use crate::tasks::Ledger;
use crate::telemetry::Record;
use crate::upstream::{CallerHeaders, Endpoint};

static A2A_VERSION: HeaderName = HeaderName::from_static("a2a-version");

/// A request that means one thing to every agent.
pub struct Call {
    pub(super) operation: Operation,
    pub(super) subjects: Subjects,
    pub(super) headers: CallerHeaders,
    pub(super) inbound: Inbound,
    /// `None` until the agent's card has arrived.
    pub(super) plan: Option<Plan>,
}

/// A request as one endpoint will get it.
pub(super) struct Plan {
    pub endpoint: Arc<Endpoint>,
    pub operation: Operation,
    pub outbound: Outbound,
}

pub fn parse(
    inbound: Inbound,
    headers: &HeaderMap,
    query: Option<&str>,
    target: &Target,
    asker: &mut Asker,
    record: &mut Record,
) -> Result<Call, Refusal> {
    let request = inbound.read(asker);
    record.operation = asker.operation.map_or(record.operation, Operation::name);
    // The method or route decides the version, so the label only has to be one that we speak.
    let is_malformed =
        request.as_ref().is_err_and(|fault| matches!(fault.code, Code::PARSE_ERROR | Code::INVALID_REQUEST));
    let mut labels = version_labels(headers, query).filter(|label| !label.trim().is_empty() && !is_malformed);
    if let Some(label) = labels.find(|label| Version::parse(label).is_none()) {
        let message = format!("A2A version `{label:.16}` is not supported; use 1.0 or 0.3");
        return Err(Fault::new(Code::VERSION_NOT_SUPPORTED, message).into());
    }
    let mut request = request?;
    let (operation, subjects) = (request.operation, request.inspect()?);
    let agent = &target.agent;
    let plan = agent.served.as_ref().map(|served| {
        let endpoint = served.endpoints.choose(asker.dialect, agent.link.learned_version(&agent.name)).clone();
        // Only copilot-bridge's streams hold the reply's text, and stop to ask for approval.
        if endpoint.dialect == Dialect::Bridge
            && operation == Operation::Send
            && !subjects.returns_at_once
            && subjects.task_id.is_none()
        {
            request = request.streaming();
        }
        let operation = request.operation;
        if operation == Operation::ListTasks && Ledger::is_kept_for(agent) {
            // The records answer it.
            return Ok(Plan { endpoint, operation, outbound: Outbound::default() });
        }
        request.write(endpoint.dialect, endpoint.tenant.as_deref(), &asker.id).map(|outbound| Plan {
            endpoint,
            operation,
            outbound,
        })
    });
    let plan = plan.transpose()?;
    Ok(Call { operation, subjects, headers: CallerHeaders::pick(headers, &agent.link), inbound, plan })
}

/// The specification allows the version in a header or in the query.
fn version_labels<'a>(headers: &'a HeaderMap, query: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let in_headers = headers.get_all(&A2A_VERSION).into_iter().map(|value| value.to_str().unwrap_or("?"));
    let pairs = query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    in_headers.chain(pairs.filter(|(key, _)| A2A_VERSION == *key).map(|(_, value)| value))
}
