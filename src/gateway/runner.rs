//! Step 5: runs a call's action. The runner owns the work, and the caller is only attached to it.
//!
//! Work runs in its caller's task, and gets one of its own only if it outlives that caller.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;

use super::action::Action;
use super::actions::{act, keep_outcome};
use super::{Content, ProxyError, Relay, Reserved, Response};
use crate::a2a::ReplyFormat;
use crate::boxed::boxed;
use crate::runtime::{CallGuard, SharedState};
use crate::tasks::{Attempt, Run};

/// `None` if the caller has left. A caller whose right to the call is withdrawn gets an error.
pub async fn run(
    shared: &Arc<SharedState>,
    reserved: Reserved,
    format: &ReplyFormat,
    mut caller_left: Pin<&mut impl Future>,
) -> Option<Result<Response, ProxyError>> {
    let (mut call, mut action, mut attempt) = reserved.into_parts();
    let guard = call.guard.clone();
    // The first one's caller may have been seen to leave only while this one was being reserved.
    if let Some(repeated) = attempt.as_ref().filter(|it| shared.attempts.has_left_here(it))
        && let Ok(Some(first)) = boxed(|| shared.attempts.first(repeated, &guard.identity, &guard.agent)).await
    {
        call.give_back(true).await;
        (action, attempt) = (Action::Repeat(Box::new(first)), None);
    }
    // What an agent does has to be recorded, whoever is still listening.
    let must_finish = match action {
        Action::Repeat(_) => false,
        Action::Once(..) => true,
        _ => call.recorder.is_some() && call.request.operation.acts(),
    };
    // Made in place. `Box::pin` would copy all of it, though most is for states that few calls reach.
    let mut work = Box::into_pin(Box::write(Box::new_uninit(), act(call, action)));
    let told = tokio::select! {
        // First, since the token may have been revoked while the body was arriving.
        biased;
        revocation = guard.revoked(shared) => Some(Err(revocation.into())),
        mut outcome = &mut work => {
            if attempt.is_some() && caller_left.as_mut().now_or_never().is_some() {
                boxed(|| leave(shared, guard, attempt.as_ref(), format, ready(outcome))).await;
                return None;
            }
            if let Ok(response) = &mut outcome {
                response.rest.take().into_iter().for_each(|rest| detach(shared, guard.clone(), rest));
                if let Some(relay) = response.relay() {
                    relay.attempt = attempt.map(Box::new);
                }
            }
            return Some(outcome);
        }
        _ = caller_left.as_mut() => None,
    };
    // A caller who has left may send again. Otherwise, dropping the work closes the connection to the agent.
    let attempt = attempt.filter(|_| told.is_none());
    if must_finish || attempt.is_some() {
        boxed(|| leave(shared, guard, attempt.as_ref(), format, work)).await;
    }
    told
}

/// For a stream that is no longer relayed. It goes on only until its task is known.
pub async fn end_stream(
    shared: &Arc<SharedState>,
    guard: Arc<CallGuard>,
    format: &ReplyFormat,
    mut relay: Box<Relay>,
    has_caller_left: bool,
) {
    let attempt = relay.attempt.take().filter(|_| has_caller_left && !relay.only_lingers());
    if attempt.is_some() || relay.run.is_some() || relay.awaits_task() {
        let rest = ready(Ok(Response::of(Content::Stream(relay))));
        boxed(|| leave(shared, guard, attempt.as_deref(), format, rest)).await;
    }
}

/// Sees `work` through without its caller.
async fn leave(
    shared: &Arc<SharedState>,
    guard: Arc<CallGuard>,
    attempt: Option<&Attempt>,
    format: &ReplyFormat,
    work: impl Future<Output = Result<Response, ProxyError>> + Send + 'static,
) {
    guard.note_detached();
    let (run, format) = (begin(shared, &guard, attempt).await, format.clone());
    detach(shared, guard.clone(), async move {
        let mut outcome = work.await;
        let rest = outcome.as_mut().ok().and_then(|response| response.rest.take());
        if let Some(run) = run.or_else(|| Some(*outcome.as_mut().ok()?.relay()?.run.take()?)) {
            keep_outcome(run, &mut outcome, &guard, &format).await;
        }
        match (rest, outcome) {
            (Some(rest), _) => rest.await,
            (_, Ok(Response { content: Content::Stream(relay), .. })) => relay.record_task(&guard.limits).await,
            _ => {}
        }
    });
}

/// `None` if there is no room for its outcome, or the same send is on record already.
async fn begin(shared: &SharedState, guard: &CallGuard, attempt: Option<&Attempt>) -> Option<Run> {
    let (attempt, CallGuard { identity, agent, .. }) = (attempt?, guard);
    let begun = match shared.store.check_room(&identity.account.name) {
        Ok(()) => shared.attempts.begin(attempt, identity, agent).await.map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let warn =
        |error| tracing::warn!(caller = &*identity.name, error, "a repeat of a send whose caller left would run");
    begun.map_err(warn).ok().flatten()
}

/// The work keeps its guard, and so counts against `max_concurrent`, and it holds up a drain.
pub(super) fn detach(
    shared: &Arc<SharedState>,
    guard: Arc<CallGuard>,
    work: impl Future<Output = ()> + Send + 'static,
) {
    guard.note_detached();
    let (shared, counted) = (shared.clone(), (shared.detached.clone(), guard.identity.account.detach()));
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = work => {}
            _ = guard.stopped(&shared) => {}
        }
        drop(counted);
    });
}
