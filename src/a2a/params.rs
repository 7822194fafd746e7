//! Checks a call's params, and finds the ids and webhook URLs in them.
//!
//! Every place that some agent reads is examined whatever the call's version: agents accept
//! each other's aliases.

use std::borrow::Cow;

use super::json::{Json, Object, is_usual_spelling};
use super::{Fault, Operation, Version};

/// The keys under which a webhook's settings can stand.
const WEBHOOK_KEYS: [&str; 4] = ["taskPushNotificationConfig", "pushNotificationConfig", "pushNotification", "config"];

/// What a call refers to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Subjects {
    /// The task that the call is about. For a send, the one that it answers.
    pub task_id: Option<String>,
    /// A send that does not wait for its task to end or ask.
    pub returns_at_once: bool,
    /// `historyLength` is 0, which 0.3 agents take to mean no limit.
    pub wants_no_history: bool,
    pub webhook_urls: Vec<String>,
}

pub(super) fn inspect(params: &Object<'_>, operation: Operation, version: Version) -> Result<Subjects, Fault> {
    let mut subjects = Subjects { wants_no_history: wants_no_history(params), ..Subjects::default() };
    let named = Ids::read(params)?;
    identifier(params, "pushNotificationConfigId")?;
    let required = |present: bool, key: &str| {
        present.then_some(()).ok_or_else(|| Fault::invalid_params(format!("`{key}` is required")))
    };
    match operation {
        Operation::Send | Operation::SendStreaming => {
            let mut task_id = inspect_message(params)?;
            if let Some(configuration) = object(params, "configuration")? {
                let configured = Ids::read(configuration)?.task_id;
                if task_id.is_some() && configured.is_some() && task_id != configured {
                    return Err(Fault::invalid_request("`message.taskId` and `configuration.taskId` differ"));
                }
                task_id = task_id.or(configured);
                subjects.returns_at_once = configuration.flag("returnImmediately") == Some(true)
                    || (version == Version::V03 && configuration.flag("blocking") == Some(false));
                subjects.wants_no_history = wants_no_history(configuration);
                find_webhooks(configuration, 2, &mut subjects.webhook_urls)?;
            }
            subjects.task_id = task_id.map(Cow::into_owned);
            find_webhooks(params, 2, &mut subjects.webhook_urls)?;
        }
        Operation::GetTask | Operation::CancelTask | Operation::Subscribe => {
            required(named.id.is_some(), "id")?;
            subjects.task_id = named.id.map(Cow::into_owned);
        }
        Operation::CreateWebhook => {
            required(named.task_id.is_some(), "taskId")?;
            find_webhooks(params, 2, &mut subjects.webhook_urls)?;
            required(!subjects.webhook_urls.is_empty(), "url")?;
        }
        Operation::GetWebhook | Operation::ListWebhooks | Operation::DeleteWebhook => match version {
            Version::V1 => required(named.task_id.is_some(), "taskId")?,
            Version::V03 => required(named.id.is_some() || named.task_id.is_some(), "id")?,
        },
        Operation::ListTasks | Operation::GetExtendedCard => {}
    }
    Ok(subjects)
}

fn wants_no_history(holder: &Object<'_>) -> bool {
    holder.get("historyLength").and_then(Json::leaf) == Some("0")
}

/// Returns the task that the message names.
fn inspect_message<'o>(params: &'o Object<'_>) -> Result<Option<Cow<'o, str>>, Fault> {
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
struct Ids<'o> {
    id: Option<Cow<'o, str>>,
    task_id: Option<Cow<'o, str>>,
}

impl<'o> Ids<'o> {
    fn read(object: &'o Object<'_>) -> Result<Self, Fault> {
        identifier(object, "contextId")?;
        Ok(Self { id: identifier(object, "id")?, task_id: identifier(object, "taskId")? })
    }
}

/// The JS SDK would coerce `["abc"]` to `"abc"`, so only strings pass.
fn identifier<'o>(object: &'o Object<'_>, key: &str) -> Result<Option<Cow<'o, str>>, Fault> {
    let Some(value) = checked(object, key)? else { return Ok(None) };
    let id = value.as_str().ok_or_else(|| Fault::invalid_request(format!("`{key}` must be a string")))?;
    Ok(Some(id).filter(|id| !id.is_empty()))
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
