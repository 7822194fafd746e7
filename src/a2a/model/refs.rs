//! Checks a call's params, and finds the ids and webhook URLs in them.
//!
//! Every place that some agent reads is examined whatever the call's version: agents accept
//! each other's aliases.

use std::borrow::Cow;

use crate::a2a::json::{Json, Object, is_usual_spelling};
use crate::a2a::{Operation, ProtocolError, Version};

/// The keys under which a webhook's settings can stand.
const WEBHOOK_KEYS: [&str; 4] = ["taskPushNotificationConfig", "pushNotificationConfig", "pushNotification", "config"];

/// What a call refers to. Each list has every id that some agent might read.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RequestRefs {
    /// The task that the call is about. For a send, the one that it answers.
    pub task_id: Option<String>,
    /// That one, and any that stands in a field which most agents ignore.
    pub task_ids: Vec<String>,
    pub referenced_task_ids: Vec<String>,
    pub context_ids: Vec<String>,
    pub webhook_urls: Vec<String>,
    pub message_id: Option<String>,
    /// A send that does not wait for its task to end or ask.
    pub returns_at_once: bool,
    /// `historyLength` is 0, which 0.3 agents take to mean no limit.
    pub wants_no_history: bool,
}

pub fn inspect(params: &Object<'_>, operation: Operation, version: Version) -> Result<RequestRefs, ProtocolError> {
    let mut refs = RequestRefs { wants_no_history: wants_no_history(params), ..RequestRefs::default() };
    identifier(params, "pushNotificationConfigId")?;
    let (id, task_id) = (identifier(params, "id")?, refs.note_ids(params)?);
    // Only in 1.0's webhook calls is `id` not a task.
    let id = id.filter(|_| !operation.manages_webhooks() || version == Version::V03).map(Cow::into_owned);
    add_new(&mut refs.task_ids, id.as_deref());
    let required =
        |id: Option<String>, key| id.ok_or_else(|| ProtocolError::invalid_params(format!("`{key}` is required")));
    refs.task_id = match operation {
        Operation::Send | Operation::SendStreaming => refs.note_send(params, version)?,
        Operation::GetTask | Operation::CancelTask | Operation::Subscribe => Some(required(id, "id")?),
        Operation::CreateWebhook => {
            refs.note_webhooks(params, 2)?;
            required(refs.webhook_urls.first().cloned(), "url")?;
            Some(required(task_id, "taskId")?)
        }
        Operation::GetWebhook | Operation::ListWebhooks | Operation::DeleteWebhook => {
            Some(required(id.or(task_id), if version == Version::V03 { "id" } else { "taskId" })?)
        }
        Operation::ListTasks | Operation::GetExtendedCard => None,
    };
    Ok(refs)
}

impl RequestRefs {
    /// For a request of the proxy's own.
    pub fn of_task(id: &str) -> Self {
        Self { task_id: Some(id.into()), task_ids: vec![id.into()], ..Self::default() }
    }

    /// Returns the task that the send answers.
    fn note_send(&mut self, params: &Object<'_>, version: Version) -> Result<Option<String>, ProtocolError> {
        let message =
            object(params, "message")?.ok_or_else(|| ProtocolError::invalid_params("`message` is required"))?;
        let task_id = self.note_message(message)?;
        self.note_webhooks(params, 2)?;
        let Some(configuration) = object(params, "configuration")? else { return Ok(task_id) };
        let configured = self.note_ids(configuration)?;
        if task_id.is_some() && configured.is_some() && task_id != configured {
            return Err(ProtocolError::invalid_request("`message.taskId` and `configuration.taskId` differ"));
        }
        self.returns_at_once = configuration.flag("returnImmediately") == Some(true)
            || (version == Version::V03 && configuration.flag("blocking") == Some(false));
        self.wants_no_history = wants_no_history(configuration);
        self.note_webhooks(configuration, 2)?;
        Ok(task_id.or(configured))
    }

    fn note_message(&mut self, message: &Object<'_>) -> Result<Option<String>, ProtocolError> {
        let task_id = self.note_ids(message)?;
        self.message_id = identifier(message, "messageId")?.map(Cow::into_owned);
        if let Some(references) = checked(message, "referenceTaskIds")? {
            let ids =
                references.as_array().and_then(|ids| ids.iter().map(|id| id.as_str().map(Cow::into_owned)).collect());
            self.referenced_task_ids =
                ids.ok_or_else(|| ProtocolError::invalid_request("`referenceTaskIds` must be a list of strings"))?;
        }
        let parts = checked(message, "parts")?.and_then(Json::as_array).unwrap_or_default();
        if parts.is_empty() || parts.iter().any(|part| part.as_object().is_none()) {
            return Err(ProtocolError::invalid_params("`message.parts` must hold at least one part, and only objects"));
        }
        Ok(task_id)
    }

    fn note_webhooks(&mut self, holder: &Object<'_>, levels: u8) -> Result<(), ProtocolError> {
        if let Some(url) = checked(holder, "url")? {
            let url =
                url.as_str().ok_or_else(|| ProtocolError::invalid_params("a webhook's `url` must be a string"))?;
            add_new(&mut self.webhook_urls, Some(&url));
        }
        for key in WEBHOOK_KEYS.into_iter().filter(|_| levels > 0) {
            if let Some(nested) = object(holder, key)? {
                self.note_ids(nested)?;
                self.note_webhooks(nested, levels - 1)?;
            }
        }
        Ok(())
    }

    /// Returns the object's `taskId`.
    fn note_ids(&mut self, object: &Object<'_>) -> Result<Option<String>, ProtocolError> {
        identifier(object, "id")?;
        add_new(&mut self.context_ids, identifier(object, "contextId")?.as_deref());
        let task_id = identifier(object, "taskId")?;
        add_new(&mut self.task_ids, task_id.as_deref());
        Ok(task_id.map(Cow::into_owned))
    }
}

fn add_new(list: &mut Vec<String>, item: Option<&str>) {
    if let Some(item) = item.filter(|item| list.iter().all(|known| known != item)) {
        list.push(item.to_owned());
    }
}

fn wants_no_history(holder: &Object<'_>) -> bool {
    matches!(holder.get("historyLength").and_then(Json::leaf), Some("0" | r#""0""#))
}

/// The JS SDK would coerce `["abc"]` to `"abc"`, so only strings pass.
#[inline(always)]
fn identifier<'o>(object: &'o Object<'_>, key: &str) -> Result<Option<Cow<'o, str>>, ProtocolError> {
    let Some(value) = checked(object, key)? else { return Ok(None) };
    let id = value.as_str().ok_or_else(|| not_a_string(key))?;
    Ok(Some(id).filter(|id| !id.is_empty()))
}

#[inline(always)]
fn object<'o, 'a>(holder: &'o Object<'a>, key: &str) -> Result<Option<&'o Object<'a>>, ProtocolError> {
    checked(holder, key)?.map(|value| value.as_object().ok_or_else(|| not_an_object(key))).transpose()
}

#[cold]
fn not_a_string(key: &str) -> ProtocolError {
    ProtocolError::invalid_request(format!("`{key}` must be a string"))
}

#[cold]
fn not_an_object(key: &str) -> ProtocolError {
    ProtocolError::invalid_params(format!("`{key}` must be an object"))
}

/// A value that a decision rests on. A spelling that only some agents would see is refused.
#[inline(always)]
pub fn checked<'o, 'a>(object: &'o Object<'a>, key: &str) -> Result<Option<&'o Json<'a>>, ProtocolError> {
    match object.entry(key) {
        Some((spelled, value)) if spelled != key => check_spelling(spelled, key).map(|()| Some(value)),
        entry => Ok(entry.map(|(_, value)| value)),
    }
}

#[cold]
fn check_spelling(spelled: &str, key: &str) -> Result<(), ProtocolError> {
    let ambiguous = || ProtocolError::invalid_request(format!("`{spelled:.64}` is ambiguous: spell it `{key}`"));
    is_usual_spelling(spelled, key).then_some(()).ok_or_else(ambiguous)
}
