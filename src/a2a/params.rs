//! Checks a call's params, and finds the ids and webhook URLs in them.
//!
//! Every place that some agent reads is examined whatever the call's version: agents accept
//! each other's aliases.

use super::json::{Json, Object, is_usual_spelling};
use super::{Fault, Operation, Version};

/// The keys under which a webhook's settings can stand.
const WEBHOOK_KEYS: [&str; 4] = ["taskPushNotificationConfig", "pushNotificationConfig", "pushNotification", "config"];

/// What a call refers to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Subjects {
    /// A send that answers an existing task rather than starting one.
    pub continues_task: bool,
    pub webhook_urls: Vec<String>,
}

pub(super) fn inspect(params: &Object<'_>, operation: Operation, version: Version) -> Result<Subjects, Fault> {
    let mut subjects = Subjects::default();
    let named = Ids::read(params)?;
    identifier(params, "pushNotificationConfigId")?;
    let required = |present: bool, key: &str| {
        present.then_some(()).ok_or_else(|| Fault::invalid_params(format!("`{key}` is required")))
    };
    match operation {
        Operation::Send | Operation::SendStreaming => {
            subjects.continues_task = inspect_message(params)?;
            if let Some(configuration) = object(params, "configuration")? {
                subjects.continues_task |= Ids::read(configuration)?.task_id;
                find_webhooks(configuration, 2, &mut subjects.webhook_urls)?;
            }
            find_webhooks(params, 2, &mut subjects.webhook_urls)?;
        }
        Operation::GetTask | Operation::CancelTask | Operation::Subscribe => required(named.id, "id")?,
        Operation::CreateWebhook => {
            required(named.task_id, "taskId")?;
            find_webhooks(params, 2, &mut subjects.webhook_urls)?;
            required(!subjects.webhook_urls.is_empty(), "url")?;
        }
        Operation::GetWebhook | Operation::ListWebhooks | Operation::DeleteWebhook => match version {
            Version::V1 => required(named.task_id, "taskId")?,
            Version::V03 => required(named.id || named.task_id, "id")?,
        },
        Operation::ListTasks | Operation::GetExtendedCard => {}
    }
    Ok(subjects)
}

/// Returns whether the message names a task.
fn inspect_message(params: &Object<'_>) -> Result<bool, Fault> {
    let message = object(params, "message")?.ok_or_else(|| Fault::invalid_params("`message` is required"))?;
    let named = Ids::read(message)?;
    identifier(message, "messageId")?;
    if let Some(references) = checked(message, "referenceTaskIds")?
        && !references.as_array().is_some_and(|ids| ids.iter().all(|id| id.as_str().is_some()))
    {
        return Err(Fault::invalid_request("`referenceTaskIds` must be a list of strings"));
    }
    let parts = checked(message, "parts")?.and_then(Json::as_array).unwrap_or_default();
    if parts.is_empty() || parts.iter().any(|part| part.as_object().is_none()) {
        return Err(Fault::invalid_params("`message.parts` must hold at least one part, and only objects"));
    }
    Ok(named.task_id)
}

fn find_webhooks(holder: &Object<'_>, levels: u8, urls: &mut Vec<String>) -> Result<(), Fault> {
    if let Some(url) = checked(holder, "url")? {
        let url = url.as_str().ok_or_else(|| Fault::invalid_params("a webhook's `url` must be a string"))?;
        urls.push(url.into_owned());
    }
    if levels == 0 {
        return Ok(());
    }
    for key in WEBHOOK_KEYS {
        if let Some(nested) = object(holder, key)? {
            Ids::read(nested)?;
            find_webhooks(nested, levels - 1, urls)?;
        }
    }
    Ok(())
}

/// Which ids an object names.
struct Ids {
    id: bool,
    task_id: bool,
}

impl Ids {
    fn read(object: &Object<'_>) -> Result<Self, Fault> {
        identifier(object, "contextId")?;
        Ok(Self { id: identifier(object, "id")?, task_id: identifier(object, "taskId")? })
    }
}

/// Whether `key` holds an id. The JS SDK would coerce `["abc"]` to `"abc"`, so only strings pass.
fn identifier(object: &Object<'_>, key: &str) -> Result<bool, Fault> {
    let Some(value) = checked(object, key)? else { return Ok(false) };
    let id = value.as_str().ok_or_else(|| Fault::invalid_request(format!("`{key}` must be a string")))?;
    Ok(!id.is_empty())
}

fn object<'o, 'a>(holder: &'o Object<'a>, key: &str) -> Result<Option<&'o Object<'a>>, Fault> {
    checked(holder, key)?
        .map(|value| value.as_object().ok_or_else(|| Fault::invalid_params(format!("`{key}` must be an object"))))
        .transpose()
}

/// A value that a decision rests on. A spelling that only some agents would see is refused.
pub(super) fn checked<'o, 'a>(object: &'o Object<'a>, key: &str) -> Result<Option<&'o Json<'a>>, Fault> {
    match object.entry(key) {
        Some((spelled, _)) if !is_usual_spelling(spelled, key) => {
            Err(Fault::invalid_request(format!("`{spelled:.64}` is ambiguous: spell it `{key}`")))
        }
        entry => Ok(entry.map(|(_, value)| value)),
    }
}
