//! A2A 0.3 over HTTP+JSON, which only agents speak. Its bodies are the ProtoJSON of 0.3's own
//! protobuf messages, and so unlike both 0.3's JSON-RPC and 1.0.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::write::{blocking, standard_base64, wrap_data, wrap_file};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{Operation, ProtocolError};

/// A part's keys in the model, and in its `file`.
const FILE_KEYS: [(&str, &str); 4] =
    [("raw", "fileWithBytes"), ("url", "fileWithUri"), ("filename", "name"), ("mediaType", "mimeType")];

/// A longer text is not base64 by chance, and so may be one in an encoding other than UTF-8.
const MAX_WORD_BYTES: usize = 48;

type Edited = Result<(), ProtocolError>;

/// Leaves the ids that go into the path as the model names them.
pub fn write_params(operation: Operation, params: &mut Object<'_>) -> Edited {
    match operation {
        Operation::Send | Operation::SendStreaming => {
            params.edit("message", write_message)?;
            // Without it, the Python SDK does not wait.
            params.supply("configuration", || Json::Object(Object::default()));
            params.edit("configuration", |configuration| {
                blocking(configuration)?;
                configuration.rename("taskPushNotificationConfig", "pushNotification");
                configuration.edit("pushNotification", write_webhook)
            })
        }
        Operation::CreateWebhook => {
            let mut webhook = std::mem::take(params);
            let task = webhook.text("taskId").unwrap_or_default().into_owned();
            let id = webhook.text("id").filter(|id| !id.is_empty()).map_or(task.clone(), Into::into);
            write_webhook(&mut webhook)?;
            let name = Json::string(&format!("tasks/{task}/pushNotificationConfigs/{id}"));
            let config = Object::from([("name", name), ("pushNotificationConfig", Json::Object(webhook))]);
            *params = Object::from([
                ("taskId", Json::string(&task)),
                ("parent", Json::string(&format!("tasks/{task}"))),
                ("configId", Json::string(&id)),
                ("config", Json::Object(config)),
            ]);
            Ok(())
        }
        Operation::ListTasks => Err(ProtocolError::inexpressible("A2A 0.3 over HTTP+JSON cannot list tasks")),
        _ => Ok(()),
    }
}

/// Into shapes that 0.3's JSON-RPC has too.
pub fn read_result(operation: Operation, result: &mut Object<'_>) -> Edited {
    match operation {
        Operation::Send | Operation::SendStreaming | Operation::Subscribe => {
            result.rename("msg", "message");
            result.edit("task", read_task)?;
            result.edit("message", read_parts)?;
            result.edit("statusUpdate", read_task)?;
            result.edit("artifactUpdate", |update| update.edit("artifact", read_parts))
        }
        Operation::GetTask | Operation::CancelTask => read_task(result),
        Operation::CreateWebhook | Operation::GetWebhook => read_webhook(result),
        Operation::ListWebhooks => result.edit_each("configs", read_webhook),
        _ => Ok(()),
    }
}

fn write_message(message: &mut Object<'_>) -> Edited {
    if message.take("referenceTaskIds").is_some_and(|ids| ids.as_array().is_none_or(|ids| !ids.is_empty())) {
        return Err(ProtocolError::inexpressible("A2A 0.3 over HTTP+JSON cannot refer to other tasks"));
    }
    message.edit_each("parts", |part| {
        if part.get("raw").is_some() || part.get("url").is_some() {
            // The Python SDK takes these bytes for the file's base64, and so needs it applied twice.
            part.map("raw", standard_base64);
            part.map("raw", |raw| Some(Json::string(&STANDARD.encode(&*raw.as_str()?))));
            wrap_file(part, FILE_KEYS);
        } else if part.has("data") && part.get("text").is_none() {
            wrap_data(part);
            part.map("data", |data| Some(Json::Object(Object::from([("data", data.clone())]))));
        }
        // Only a file has a place for them, and an unknown field is refused.
        ["filename", "mediaType"].into_iter().for_each(|key| drop(part.take(key)));
        Ok(())
    })?;
    message.rename("parts", "content");
    Ok(())
}

fn write_webhook(webhook: &mut Object<'_>) -> Edited {
    webhook.take("taskId");
    super::write::webhook(webhook)
}

fn read_task(task: &mut Object<'_>) -> Edited {
    task.edit("status", |status| status.edit("message", read_parts))?;
    task.edit_each("history", read_parts)?;
    task.edit_each("artifacts", read_parts)
}

fn read_parts(holder: &mut Object<'_>) -> Edited {
    holder.rename("content", "parts");
    holder.edit_each("parts", |part| {
        part.map("data", |wrapper| {
            let wrapper = Json::parse(wrapper.leaf()?.as_bytes(), Strictness::FreeForm).ok()?;
            Some(wrapper.into_object("data").ok()?.take_exact("data")?.into_owned())
        });
        part.edit("file", |file| {
            // Applied twice by the Python SDK, and once by others. A word such as "done" only looks like base64.
            let is_text = file.text("mimeType").is_some_and(|it| it.starts_with("text/") || it.ends_with("json"));
            file.map("fileWithBytes", |bytes| {
                let once = String::from_utf8(STANDARD.decode(&*bytes.as_str()?).ok()?).ok()?;
                let twice = STANDARD.decode(&once).ok()?;
                (!is_text || twice.len() > MAX_WORD_BYTES || str::from_utf8(&twice).is_ok())
                    .then(|| Json::string(&once))
            });
            file.rename("fileWithBytes", "bytes");
            file.rename("fileWithUri", "uri");
            Ok(())
        })
    })
}

fn read_webhook(stored: &mut Object<'_>) -> Edited {
    let name = stored.take("name");
    let name = name.as_ref().and_then(Json::as_str).unwrap_or_default();
    if let Some((task, _)) = name.strip_prefix("tasks/").and_then(|it| it.split_once("/pushNotificationConfigs/")) {
        stored.set("taskId", Json::string(task));
    }
    Ok(())
}
