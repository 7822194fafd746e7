//! What a message or an artifact says, for a reader that takes only text.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;

use crate::a2a::json::{Json, Object};

pub fn of_status(holder: &Object<'_>) -> String {
    holder.object("status").and_then(|status| status.object("message")).map(of_parts).unwrap_or_default()
}

/// Data is given as JSON, and a file by its name.
pub fn of_parts(holder: &Object<'_>) -> String {
    of_parts_with(holder, name_file)
}

pub fn of_parts_with(holder: &Object<'_>, show_file: fn(&Object<'_>) -> String) -> String {
    let (mut whole, runs_on) = (String::new(), is_in_pieces(holder));
    let mut was_text = None;
    for part in objects(holder, "parts") {
        let text = part.text("text");
        whole.extend(was_text.replace(text.is_some()).filter(|was| !(*was && text.is_some() && runs_on)).map(|_| '\n'));
        whole += &text.unwrap_or_else(|| part.get("data").map_or_else(|| show_file(part), Json::to_text).into());
    }
    whole
}

/// An agent may store a streamed text as a part for each piece. Then some seam has a space at it, or lies within a script without spaces.
fn is_in_pieces(holder: &Object<'_>) -> bool {
    let texts = Vec::from_iter(objects(holder, "parts").map(|part| part.text("text").unwrap_or_default()));
    let mut seams = texts.windows(2).filter_map(|pair| pair[0].chars().next_back().zip(pair[1].chars().next()));
    let is_unspaced = |letter: char| letter > '\u{e00}' && letter.is_alphabetic();
    seams.any(|(end, start)| end.is_whitespace() || start.is_whitespace() || is_unspaced(end) && is_unspaced(start))
}

pub fn name_file(part: &Object<'_>) -> String {
    let is_name = |it: &Cow<'_, str>| !it.is_empty() && !it.starts_with("data:");
    let name = ["url", "filename", "mediaType"].into_iter().find_map(|key| part.text(key).filter(is_name));
    name.map_or_else(|| "[file]".into(), |name| format!("[file {name}]"))
}

/// The media type and the bytes, in base64, of a `data:` URL (RFC 2397).
pub fn read_data_url(url: &str) -> Option<(&str, String)> {
    let (head, data) = url.strip_prefix("data:")?.split_once(',')?;
    let (media_type, bytes) = match head.strip_suffix(";base64") {
        Some(media_type) => (media_type, percent_decode_str(data).decode_utf8_lossy().into_owned()),
        None => (head, STANDARD.encode(Vec::from_iter(percent_decode_str(data)))),
    };
    Some((if media_type.is_empty() { "text/plain" } else { media_type }, bytes))
}

/// In standard base64, if the part holds them. ProtoJSON also allows the alphabet for URLs, and no padding.
pub fn file_bytes(part: &Object<'_>) -> Option<String> {
    let digits = part.text("raw").or_else(|| Some(read_data_url(&part.text("url")?)?.1.into()))?;
    let mut digits = digits.replace('-', "+").replace('_', "/");
    digits.retain(|digit| digit.is_ascii_alphanumeric() || "+/".contains(digit));
    digits.extend(std::iter::repeat_n('=', digits.len().next_multiple_of(4) - digits.len()));
    Some(digits)
}

/// Without its parameters, and safe to write into a URL.
pub fn media_type(part: &Object<'_>) -> String {
    let in_url = || Some(part.text("url")?.strip_prefix("data:")?.split(',').next()?.to_owned().into());
    let stated = part.text("mediaType").or_else(in_url).unwrap_or_default();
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
