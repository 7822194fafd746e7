//! What a message or an artifact says, for a reader that takes only text.

use crate::a2a::json::{Json, Object};

pub fn of_status(holder: &Object<'_>) -> String {
    holder.object("status").and_then(|status| status.object("message")).map(of_parts).unwrap_or_default()
}

/// Data is given as JSON, and a file by its name.
pub fn of_parts(holder: &Object<'_>) -> String {
    of_parts_with(holder, name_file)
}

pub fn of_parts_with(holder: &Object<'_>, show_file: fn(&Object<'_>) -> String) -> String {
    let text = |part: &Object<'_>| match (part.text("text"), part.get("data")) {
        (Some(text), _) => text.into_owned(),
        (_, Some(data)) => data.to_text(),
        _ => show_file(part),
    };
    objects(holder, "parts").map(text).collect::<Vec<_>>().join("\n")
}

pub fn name_file(part: &Object<'_>) -> String {
    let name = ["url", "filename", "mediaType"].into_iter().find_map(|key| part.text(key).filter(|it| !it.is_empty()));
    name.map_or_else(|| "[file]".into(), |name| format!("[file {name}]"))
}

/// In standard base64, if the part holds them. ProtoJSON also allows the alphabet for URLs, and no padding.
pub fn file_bytes(part: &Object<'_>) -> Option<String> {
    let mut digits = part.text("raw")?.replace('-', "+").replace('_', "/");
    digits.retain(|digit| digit.is_ascii_alphanumeric() || "+/".contains(digit));
    digits.extend(std::iter::repeat_n('=', digits.len().next_multiple_of(4) - digits.len()));
    Some(digits)
}

/// Without its parameters, and safe to write into a URL.
pub fn media_type(part: &Object<'_>) -> String {
    let stated = part.text("mediaType").unwrap_or_default();
    let essence = stated.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let is_plain =
        essence.contains('/') && essence.chars().all(|it| it.is_ascii_alphanumeric() || "/.+-_".contains(it));
    if is_plain { essence } else { "application/octet-stream".into() }
}

/// Not SVG, which may hold a script.
pub fn is_picture(media_type: &str) -> bool {
    matches!(media_type, "image/png" | "image/jpeg" | "image/gif" | "image/webp")
}

pub fn objects<'o, 'a>(holder: &'o Object<'a>, key: &str) -> impl Iterator<Item = &'o Object<'a>> {
    holder.get(key).and_then(Json::as_array).unwrap_or_default().iter().filter_map(Json::as_object)
}

/// Pieces of plain text are one text: clients put a line break between parts.
pub fn add_part(parts: &mut Vec<Json<'static>>, mut part: Json<'static>) {
    fn plain_text<'p>(part: &'p mut Json<'static>) -> Option<&'p mut String> {
        match part.as_object_mut().filter(|part| part.entries().count() == 1)?.get_mut("text")? {
            Json::Leaf(text) if text.starts_with('"') => Some(text.to_mut()),
            _ => None,
        }
    }
    match (parts.last_mut().and_then(plain_text), plain_text(&mut part)) {
        (Some(text), Some(more)) => {
            text.pop();
            text.push_str(&more[1..]);
        }
        _ => parts.push(part),
    }
}
