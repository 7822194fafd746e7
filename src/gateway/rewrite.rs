//! Changes in a request what the proxy sees to itself: a webhook, a hosted task's ids, and a session's context.

use std::sync::Arc;

use crate::a2a::json::{Json, Object};
use crate::a2a::{Binding, IdMap, Inbound, Operation, ProtocolError, ReplyFormat, Request, RequestRefs, Version};
use crate::config::Config;
use crate::tasks::{Registration, unguessable_id};

pub(super) struct Rewritten {
    /// What the agent is to get in place of the caller's request.
    pub inbound: Inbound,
    pub webhook: Option<Registration>,
    /// The `id` of a webhook call.
    pub config_id: Option<String>,
}

/// How a webhook's caller wants to be told.
pub(super) struct WebhookForm {
    pub version: Version,
    pub ids: Option<Arc<IdMap>>,
}

impl Rewritten {
    /// Any webhook's URL becomes the relay's.
    pub fn relayed(
        request: Request<'_>,
        refs: &RequestRefs,
        form: WebhookForm,
        config: &Config,
    ) -> Result<Self, ProtocolError> {
        let operation = request.operation;
        Self::new(operation, request, refs, form, config, |_| Ok(()))
    }

    /// It becomes a plain blocking send.
    pub fn hosted_send(
        request: Request<'_>,
        refs: &RequestRefs,
        form: WebhookForm,
        config: &Config,
    ) -> Result<Self, ProtocolError> {
        Self::new(Operation::Send, request, refs, form, config, strip_lifecycle)
    }

    pub fn request(&self) -> Result<Request<'_>, ProtocolError> {
        self.inbound.read(&mut ReplyFormat::using(Binding::JsonRpc))
    }

    fn new(
        operation: Operation,
        request: Request<'_>,
        refs: &RequestRefs,
        form: WebhookForm,
        config: &Config,
        edit: fn(&mut Object<'_>) -> Result<(), ProtocolError>,
    ) -> Result<Self, ProtocolError> {
        let mut params = request.into_model()?;
        let config_id = params.text("id").filter(|id| !id.is_empty()).map(String::from);
        let settings = match params.object_mut("configuration").filter(|_| operation.sends()) {
            Some(configuration) => {
                configuration.rename("pushNotificationConfig", "taskPushNotificationConfig");
                configuration.object_mut("taskPushNotificationConfig")
            }
            None => Some(&mut params).filter(|_| operation == Operation::CreateWebhook),
        };
        let (mut webhook, mut relay_url) = (None, None);
        if let Some(settings) = settings.filter(|_| !refs.webhook_urls.is_empty()) {
            let registration = webhook.insert(Registration::take(settings, form.version, form.ids)?);
            settings.set("url", Json::string(relay_url.insert(registration.relay_url(config))));
        }
        edit(&mut params)?;
        let rewritten = Self { inbound: Inbound::of_model(operation, params), webhook, config_id };
        if rewritten.request()?.inspect()?.webhook_urls.iter().any(|url| Some(url) != relay_url.as_ref()) {
            return Err(ProtocolError::invalid_params("name one webhook, in the field that the protocol has for it"));
        }
        Ok(rewritten)
    }
}

/// A session has to be named before the agent could name the context, so the proxy names that too.
pub(super) fn in_new_context(request: Request<'_>) -> Result<Inbound, ProtocolError> {
    let (operation, id) = (request.operation, unguessable_id()?);
    // Some agents take only a UUID.
    let id = format!("{}-{}-4{}-8{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..]);
    let mut params = request.into_model()?;
    params.object_mut("message").into_iter().for_each(|message| message.set("contextId", Json::string(&id)));
    Ok(Inbound::of_model(operation, params))
}

/// A send-only agent refuses ids that it did not make, and a request not to wait.
fn strip_lifecycle(params: &mut Object<'_>) -> Result<(), ProtocolError> {
    let strip = |holder: &mut Object<'_>, keys: &[&str]| {
        keys.iter().chain(&["taskId", "contextId"]).for_each(|key| drop(holder.take(key)));
        Ok(())
    };
    params.edit("message", |message| strip(message, &["referenceTaskIds"]))?;
    params.edit("configuration", |it| {
        strip(it, &["returnImmediately", "blocking", "historyLength", "taskPushNotificationConfig"])
    })?;
    strip(params, &["id"])
}
