//! Tries a config's sources once, without serving.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::action::Plan;
use super::client::{AgentClient, Errand};
use super::send_error::SendError;
use super::{Content, ResponseItem};
use crate::a2a::{Code, Operation, ReplyFormat, Request, RequestRefs};
use crate::catalog::{Agent, Catalog};
use crate::config::Limits;
use crate::runtime::Setup;
use crate::upstream::{Fault, UpstreamError};

const TIMEOUT: Duration = Duration::from_secs(10);
const LIMITS: Limits = Limits {
    max_request_bytes: 0,
    max_response_bytes: 1 << 20,
    request_timeout: TIMEOUT,
    stream_idle_timeout: TIMEOUT,
};
const MISSING_ID: &str = "legation-probe";
const WRONG_PLACE: &str = "if its card names the wrong place, set `endpoint`";
const MAX_CALLS_AT_ONCE: usize = 32;

/// Cards are public, so they prove neither an endpoint nor a token. This asks one agent of each
/// source, at each replica, for a task that does not exist. A failure becomes the source's last error.
pub async fn probe(setup: &Setup, catalog: &Catalog) {
    let agents = catalog.sections().values().filter_map(|section| section.served().next());
    let probe = async |agent: &Arc<Agent>| {
        if let Err(error) = agent.upstream.replicas.refresh(&agent.upstream.dialer).await {
            return agent.upstream.set_last_error(format!("{error}; {}", error.advice()), Fault::Unreachable);
        }
        for replica in agent.upstream.replicas.all() {
            let replica = &replica.name;
            if let Err((error, advice)) = ask(agent, replica, setup).await {
                // It may hold the agent's own explanation.
                let error = agent.upstream.last_error().unwrap_or(error);
                let failed = format!("a call to {} at {replica} failed: {error}; {advice}", agent.name);
                return agent.upstream.set_last_error(failed, Fault::Failure);
            }
        }
    };
    stream::iter(agents).for_each_concurrent(MAX_CALLS_AT_ONCE, probe).await;
}

/// Any answer in A2A will do, an error too. A failure comes with advice.
async fn ask(agent: &Arc<Agent>, replica: &Arc<str>, setup: &Setup) -> Result<(), (String, &'static str)> {
    let Some(endpoint) = agent.served.iter().flat_map(|served| served.endpoints.in_use(None)).next() else {
        return Ok(());
    };
    let format = ReplyFormat { dialect: endpoint.dialect, ..ReplyFormat::model(Operation::GetTask) };
    let context = endpoint.has_url_per_method().then_some(MISSING_ID);
    let request = context.into_iter().fold(Request::get_task(MISSING_ID), Request::in_context);
    let plan = Plan::new(Arc::new(endpoint.clone()), request, &RequestRefs::default(), &format.id);
    let client = AgentClient::for_operator(
        agent,
        Errand::Probe(replica.clone()),
        &setup.config,
        setup.accounts.of_caller(""),
        LIMITS,
    );
    match client
        .send(&*plan.map_err(|error| (error.message, WRONG_PLACE))?, &format, &mut None)
        .await
        .map(|it| it.content)
    {
        Ok(Content::Whole(ResponseItem::Error(error, _))) if error.is_foreign && error.code != Code::TASK_NOT_FOUND => {
            Err((error.message, WRONG_PLACE))
        }
        // Its words stay on record, since they may be about the token and not about the task.
        Ok(Content::Whole(ResponseItem::Error(error, _))) if !error.code.is_refusal() => Ok(()),
        Ok(_) => {
            agent.upstream.note_answer();
            Ok(())
        }
        Err(SendError::Upstream(error)) => Err((error.to_string(), advice(&error))),
        Err(_) => Err(("the reply is not A2A".into(), WRONG_PLACE)),
    }
}

fn advice(error: &UpstreamError) -> &'static str {
    match error {
        UpstreamError::Dial(error) => error.advice(),
        UpstreamError::HomeUnreachable(_) => "start it, or take it out of `base_url`",
        UpstreamError::NoToken(_) => "check its `oauth`, `aws` or `google`",
        UpstreamError::Status { status, .. } if UpstreamError::refuses_credential(*status) => {
            "`legation pair with` gets one from a ZeroClaw or a legation"
        }
        _ => WRONG_PLACE,
    }
}
