//! A task as a tool's result.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::json;

use crate::a2a::json::Object;
use crate::a2a::{Answer, State, text};

pub fn report(task: &Object<'_>) -> CallToolResult {
    let (state, answer, status) =
        (State::of(task).unwrap_or(State::UNSPECIFIED), Answer::of_task(task), text::of_status(task));
    let mut report = json!({ "task_id": task.text("id"), "context_id": task.text("contextId"), "state": state.label(), "text": answer });
    if !status.is_empty() && status != answer {
        report["status_message"] = json!(status);
    }
    let failure = Answer::failure(task).filter(|_| state != State::CANCELED);
    if let Some(why) = failure.as_ref().filter(|_| state == State::COMPLETED) {
        report["error"] = json!(format!("{why}; sending again would run it again"));
    }
    let mut result =
        if failure.is_some() { CallToolResult::structured_error(report) } else { CallToolResult::structured(report) };
    let holders = text::objects(task, "artifacts").chain(task.object("status").and_then(|it| it.object("message")));
    result.content.extend(holders.flat_map(|holder| text::objects(holder, "parts")).filter_map(file));
    result
}

/// The text has a file's name or URL. Its bytes follow as a block of their own.
fn file(part: &Object<'_>) -> Option<ContentBlock> {
    let (bytes, media_type) = (text::file_bytes(part)?, text::media_type(part));
    if text::is_picture(&media_type) {
        return Some(ContentBlock::image(bytes, media_type));
    }
    let uri = format!("a2a:{}", utf8_percent_encode(&part.text("filename").unwrap_or("file".into()), NON_ALPHANUMERIC));
    Some(ContentBlock::resource(ResourceContents::blob(bytes, uri).with_mime_type(media_type)))
}
