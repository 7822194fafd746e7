//! Reads a chat request as a send.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::a2a::dialect::task_api;
use crate::a2a::{Inbound, Operation, ProtocolError, text};

pub struct Request {
    pub model: String,
    pub streams: bool,
    /// Of the messages before the last, if there are any.
    pub earlier: Option<Transcript>,
    pub whole: Transcript,
    /// Those earlier messages, for an agent that does not remember them.
    history: String,
    parts: Vec<Value>,
}

/// A digest of a model's name and some messages. Stored states depend on it.
#[derive(Clone)]
pub struct Transcript(Sha256);

/// Sampling, tools and the like mean nothing to an agent, and are not read.
#[derive(Deserialize)]
struct Body {
    model: String,
    messages: Vec<Message>,
    stream: Option<bool>,
    /// A chat server may have one token for all its users.
    #[serde(default)]
    user: Value,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

impl Request {
    pub fn read(body: &[u8]) -> Result<Self, ProtocolError> {
        let Body { model, mut messages, stream, user } = serde_json::from_slice(body).map_err(|error| {
            ProtocolError::invalid_request(format!("the body is no chat request: {:.200}", error.to_string()))
        })?;
        let last = messages.pop().filter(|last| last.role == "user");
        let last = last.ok_or_else(|| ProtocolError::invalid_params("the last of `messages` must be the user's"))?;
        let (mut transcript, mut history) = (Transcript(Sha256::new()), String::new());
        transcript.add_field(&model);
        transcript.add_field(&user.to_string());
        for Message { role, content } in messages {
            let parts = parts_of(content)?;
            transcript = transcript.and(&role, &parts);
            history += &format!("{role}: {}\n\n", Vec::from_iter(parts.iter().map(line_of)).join("\n"));
        }
        let (parts, earlier) = (parts_of(last.content)?, (!history.is_empty()).then(|| transcript.clone()));
        if parts.iter().all(|part| part["text"] == "") {
            return Err(ProtocolError::invalid_params("the last message has no content"));
        }
        Ok(Self {
            model,
            streams: stream == Some(true),
            earlier,
            whole: transcript.and("user", &parts),
            history,
            parts,
        })
    }

    /// With the ids by which the agent remembers the earlier messages, or else with those messages.
    pub fn into_send(
        self,
        operation: Operation,
        ids: Option<(String, Option<String>)>,
    ) -> Result<Inbound, ProtocolError> {
        let history = (ids.is_none() && self.earlier.is_some())
            .then(|| json!({ "text": format!("The conversation so far:\n\n{}The user's new message follows.", self.history) }));
        let (context_id, task_id) = ids.unzip();
        let parts = Value::from_iter(history.into_iter().chain(self.parts));
        task_api::send(json!({ "parts": parts }), task_id.flatten(), context_id, operation, false)
    }
}

impl Transcript {
    /// As it will be once the client has added this answer.
    #[must_use]
    pub fn answered(self, text: &str) -> Self {
        self.and("assistant", &[json!({ "text": text })])
    }

    pub fn digest(&self) -> [u8; 32] {
        self.0.clone().finalize().into()
    }

    /// Clients trim what they keep, and may send a text as a string at one time and as a part at another.
    fn and(mut self, role: &str, parts: &[Value]) -> Self {
        self.add_field(role);
        for part in parts {
            match part["text"].as_str() {
                Some(text) => self.add_field(text.trim()),
                None => self.add_field(&part.to_string()),
            }
        }
        self.0.update(u64::MAX.to_be_bytes());
        self
    }

    fn add_field(&mut self, text: &str) {
        self.0.update((text.len() as u64).to_be_bytes());
        self.0.update(text);
    }
}

fn parts_of(content: Value) -> Result<Vec<Value>, ProtocolError> {
    match content {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![json!({ "text": text })]),
        Value::Array(parts) => parts.iter().map(part_of).collect(),
        _ => Err(ProtocolError::invalid_params("a message's `content` is a string or a list of parts")),
    }
}

fn part_of(part: &Value) -> Result<Value, ProtocolError> {
    let kind = part["type"].as_str().unwrap_or_default();
    let inner = &part[kind];
    let read = match kind {
        "text" | "refusal" => inner.as_str().map(|text| json!({ "text": text })),
        "image_url" => inner["url"].as_str().or(inner.as_str()).map(|url| file_at(url).unwrap_or(json!({ "url": url }))),
        "input_audio" => inner["data"].as_str().zip(inner["format"].as_str()).map(|(bytes, format)| {
            json!({ "raw": bytes, "mediaType": format!("audio/{}", if format == "mp3" { "mpeg" } else { format }) })
        }),
        "file" => inner["file_data"].as_str().map(|data| file_at(data).unwrap_or(json!({ "raw": data }))),
        _ => None,
    };
    let mut read = read.ok_or_else(|| {
        let kinds = "`text`, `image_url`, `input_audio`, or `file` with `file_data`";
        ProtocolError::invalid_params(format!("a part of the type `{kind:.40}` cannot be read; a part is {kinds}"))
    })?;
    inner["filename"].as_str().into_iter().for_each(|name| read["filename"] = json!(name));
    Ok(read)
}

fn file_at(url: &str) -> Option<Value> {
    text::read_data_url(url).map(|(media_type, bytes)| json!({ "raw": bytes, "mediaType": media_type }))
}

/// A file is only named, also where an answer had it inline.
fn line_of(part: &Value) -> String {
    static INLINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\]\(data:[^)\s]*\)").expect("it is valid"));
    let name =
        || ["filename", "url", "mediaType"].iter().find_map(|key| part[key].as_str()).unwrap_or("without a name");
    part["text"].as_str().map_or_else(|| format!("[file {}]", name()), |text| INLINE.replace_all(text, "]").into())
}
