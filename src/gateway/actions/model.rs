//! For actions that read a result themselves, or write one. Both are in the model.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::a2a::json::Object;
use crate::a2a::{Error, Operation, Reply, ReplyFormat, Request, RequestRefs, sse};
use crate::gateway::action::Plan;
use crate::gateway::client::AgentClient;
use crate::gateway::reserve::Call;
use crate::gateway::send_error::SendError;
use crate::gateway::translator::Translator;
use crate::gateway::{Content, ProxyError, Relay, Response, ResponseItem};
use crate::tasks::Recorder;
use crate::upstream::{Endpoint, Frame, Frames, UpstreamError};

impl Call {
    /// Asks the agent for a task. `recorder` says at which replica.
    pub(super) async fn get_task(
        &self,
        id: &str,
        recorder: &mut Option<Box<Recorder>>,
    ) -> Result<Result<Bytes, Error>, SendError> {
        ask_about_task(&self.client, Request::get_task(id), &self.request.format, recorder).await
    }

    /// For a further request, which only reads the call's own task.
    pub(super) fn read_recorder(&self) -> Option<Box<Recorder>> {
        self.recorder.as_ref().map(|recorder| Box::new(recorder.for_read()))
    }

    pub(super) fn as_send_result(&self, task: &[u8]) -> Bytes {
        self.client.account.adopt([br#"{"task":"#, task, b"}"].concat())
    }

    /// Gives the caller a result in its own dialect.
    pub(super) async fn reply(&self, result: Bytes) -> Result<Response, SendError> {
        let translator = Translator::of_model(self.request.operation, &self.request.format, &self.client.account);
        translator.own(result).await.map(Response::whole)
    }

    /// Gives the caller a stream of the proxy's own, whose frames are in the model. It may first be silent for `wait`.
    pub(super) fn stream_of(&self, wait: Duration) -> impl FnOnce(BoxStream<'static, Frame>) -> Response + use<> {
        let translator = Translator::of_model(self.request.operation, &self.request.format, &self.client.account);
        // What it waits for has a limit of its own, and is the next event.
        let idle_timeout = wait + self.guard.limits.stream_idle_timeout + self.guard.limits.request_timeout;
        move |frames| {
            let relay = Relay::new(Box::new(Frames::Made(frames)), translator, false, idle_timeout);
            Response::of(Content::Stream(Box::new(relay)))
        }
    }
}

/// Makes a get or cancel of the proxy's own, at the endpoint that suits a caller with this `format`.
pub(in crate::gateway) async fn ask_about_task(
    client: &AgentClient,
    request: Request<'_>,
    format: &ReplyFormat,
    recorder: &mut Option<Box<Recorder>>,
) -> Result<Result<Bytes, Error>, SendError> {
    let endpoint =
        client.agent.endpoint_for(format.dialect).ok_or_else(|| SendError::Refused(ProxyError::no_card()))?.clone();
    let context = recorder.as_deref().and_then(|recorder| context_for(&endpoint, recorder));
    let request = context.into_iter().fold(request, Request::in_context);
    let plan = Plan::new(endpoint, request, &RequestRefs::default(), &format.id).map_err(SendError::refused)?;
    result_of(client.send(&plan, &ReplyFormat::model(plan.operation), recorder).await?.content)
}

/// The context of the recorder's task, if this endpoint needs to be told it.
pub(super) fn context_for<'r>(endpoint: &Endpoint, recorder: &'r Recorder) -> Option<&'r str> {
    recorder.ownership.task.as_ref().filter(|_| endpoint.has_url_per_method())?.context_id.as_deref()
}

/// Of a reply that was asked for in the model.
pub(in crate::gateway) fn result_of(content: Content) -> Result<Result<Bytes, Error>, SendError> {
    match content {
        Content::Whole(ResponseItem::Result(result)) => Ok(Ok(result)),
        Content::Whole(ResponseItem::Event(event)) => Ok(Ok(sse::data(&event).into_owned().into())),
        Content::Whole(ResponseItem::Error(error, _)) => Ok(Err(error)),
        Content::Stream(_) => Err(UpstreamError::Malformed("a stream that was not asked for").into()),
    }
}

/// Checks that it is a result of this operation, and takes it apart.
pub(in crate::gateway) fn read(result: &[u8], operation: Operation) -> Result<Object<'static>, SendError> {
    let reply = Reply::new(ReplyFormat::model(operation).dialect, operation, result).map_err(SendError::Malformed)?;
    let result = reply.read().map_err(SendError::Malformed)?;
    result.map(Object::into_owned).map_err(|_| UpstreamError::Malformed("an error in place of a result").into())
}

pub(super) fn error_reply(error: Error) -> Response {
    Response::whole(ResponseItem::Error(error, None))
}
