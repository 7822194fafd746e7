//! From 0.3 to the model. What is in the model's shape already stays as it is, so mixtures are read too.

use super::{FILE_KEYS, KINDS, WRAPPED_DATA};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{Operation, ProtocolError, State, repair};

pub fn params(operation: Operation, params: &mut Object<'_>) -> Result<(), ProtocolError> {
    match operation {
        Operation::Send | Operation::SendStreaming => {
            params.edit("message", |it| {
                repair::complete_message(it);
                message(it)
            })?;
            params.edit("configuration", configuration)?;
        }
        Operation::ListTasks => params.map("status", |status| State::read(status).map(State::v1_name)),
        Operation::CreateWebhook => stored_webhook(params)?,
        // Here 0.3's `id` is the task, and the model's is the webhook.
        Operation::ListWebhooks => params.rename("id", "taskId"),
        Operation::GetWebhook | Operation::DeleteWebhook => {
            params.rename("id", "taskId");
            // A webhook that was given no id has its task's.
            let id = params.take("pushNotificationConfigId").or_else(|| params.get("taskId").cloned());
            params.set("id", id.unwrap_or(Json::NULL));
        }
        Operation::GetTask | Operation::CancelTask | Operation::Subscribe | Operation::GetExtendedCard => {}
    }
    Ok(())
}

pub fn result<'a>(operation: Operation, result: Json<'a>) -> Result<Object<'a>, ProtocolError> {
    let mut result = match (operation, result) {
        (Operation::ListTasks, tasks @ Json::Array(_)) => Object::from([("tasks", tasks)]),
        (Operation::ListWebhooks, webhooks @ Json::Array(_)) => Object::from([("configs", webhooks)]),
        (_, result) => result.into_object("result")?,
    };
    match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => result = event(result)?,
        Operation::GetTask | Operation::CancelTask => task(&mut result)?,
        Operation::ListTasks => result.edit_each("tasks", task)?,
        Operation::CreateWebhook | Operation::GetWebhook => stored_webhook(&mut result)?,
        Operation::ListWebhooks => result.edit_each("configs", stored_webhook)?,
        Operation::DeleteWebhook | Operation::GetExtendedCard => {}
    }
    Ok(result)
}

/// Leaves `final` in place, for the stream to act on.
fn event(mut event: Object<'_>) -> Result<Object<'_>, ProtocolError> {
    let tag = event.take("kind");
    if let Some((key, _)) = KINDS.into_iter().find(|(_, kind)| tag.as_ref().and_then(Json::leaf) == Some(kind)) {
        event = Object::from([(key, Json::Object(event))]);
    }
    event.edit("task", task)?;
    event.edit("message", message)?;
    event.edit("statusUpdate", |update| {
        update.take("kind");
        status(update)
    })?;
    event.edit("artifactUpdate", |update| {
        update.take("kind");
        update.edit("artifact", artifact)
    })?;
    Ok(event)
}

fn task(task: &mut Object<'_>) -> Result<(), ProtocolError> {
    task.take("kind");
    status(task)?;
    task.edit_each("history", message)?;
    task.edit_each("artifacts", artifact)
}

fn status(holder: &mut Object<'_>) -> Result<(), ProtocolError> {
    let Some(status) = holder.object_mut("status") else { return Ok(()) };
    status.map("state", |state| State::read(state).map(State::v1_name));
    status.object_mut("message").map_or(Ok(()), message)
}

fn artifact(artifact: &mut Object<'_>) -> Result<(), ProtocolError> {
    artifact.edit_each("parts", part)
}

fn message(message: &mut Object<'_>) -> Result<(), ProtocolError> {
    message.take("kind");
    message.map("role", |role| match role.leaf()? {
        r#""user""# => Some(Json::raw(r#""ROLE_USER""#)),
        r#""agent""# => Some(Json::raw(r#""ROLE_AGENT""#)),
        _ => None,
    });
    // ZeroClaw refuses these keys even when they are empty.
    message.drop_blank("taskId");
    message.drop_blank("contextId");
    message.edit_each("parts", part)
}

fn part(part: &mut Object<'_>) -> Result<(), ProtocolError> {
    part.take("kind");
    if let Some(file) = part.take("file") {
        let mut file = file.into_object("file")?;
        FILE_KEYS.into_iter().for_each(|(key, old)| file.rename(old, key));
        part.absorb(file)?;
    }
    unwrap_data(part);
    Ok(())
}

fn unwrap_data(part: &mut Object<'_>) -> Option<()> {
    let opened = |key| {
        Some(
            Json::parse(part.get(key)?.leaf()?.as_bytes(), Strictness::FreeForm)
                .ok()?
                .into_object(key)
                .ok()?
                .into_owned(),
        )
    };
    part.get("metadata")?.leaf().filter(|metadata| metadata.contains(WRAPPED_DATA))?;
    let (mut metadata, mut data) = (opened("metadata")?, opened("data")?);
    let is_marked = metadata.take_exact(WRAPPED_DATA)? == Json::flag(true);
    let value = data.take_exact("value")?;
    (is_marked && data.is_empty()).then(|| {
        part.set("data", value);
        part.take("metadata");
        if !metadata.is_empty() {
            part.set("metadata", Json::Object(metadata));
        }
    })
}

fn configuration(configuration: &mut Object<'_>) -> Result<(), ProtocolError> {
    blocking(configuration)?;
    configuration.rename("pushNotificationConfig", "taskPushNotificationConfig");
    configuration.edit("taskPushNotificationConfig", webhook)
}

pub fn blocking(configuration: &mut Object<'_>) -> Result<(), ProtocolError> {
    if configuration.take_flag("blocking")? == Some(false) {
        configuration.set("returnImmediately", Json::flag(true));
    }
    Ok(())
}

fn stored_webhook(stored: &mut Object<'_>) -> Result<(), ProtocolError> {
    if let Some(inner) = stored.take("pushNotificationConfig") {
        stored.absorb(inner.into_object("pushNotificationConfig")?)?;
    }
    webhook(stored)
}

fn webhook(webhook: &mut Object<'_>) -> Result<(), ProtocolError> {
    webhook.edit("authentication", |authentication| {
        match authentication.take("schemes") {
            Some(Json::Array(mut schemes)) if schemes.len() < 2 => {
                schemes.pop().into_iter().for_each(|it| authentication.set("scheme", it))
            }
            Some(_) => {
                return Err(ProtocolError::inexpressible("A2A 1.0 takes one authentication scheme for a webhook"));
            }
            None => {}
        }
        Ok(())
    })
}
