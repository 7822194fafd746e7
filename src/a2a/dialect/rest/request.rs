//! Gathers a request's params from its path, query and body, and spreads them out again.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::form_urlencoded;

use super::route::{Route, TEMPLATES, VERBS, placeholder};
use crate::a2a::json::{Json, Object, Strictness, same_key};
use crate::a2a::model::refs::checked;
use crate::a2a::{Operation, Outbound, ProtocolError, Version};

/// What is escaped in one segment of a path: all that RFC 3986 does not call unreserved.
pub const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn read_params<'a>(route: &Route, body: &'a [u8]) -> Result<Object<'a>, ProtocolError> {
    let mut params = match body.trim_ascii() {
        [] => Object::default(),
        _ => Json::parse(body, Strictness::Unambiguous)?.into_object("the body")?,
    };
    let mut add = |key: &'static str, value: Json<'static>, repeatable: bool| {
        let given = checked(&params, key)?.filter(|given| given.leaf() != Some(r#""""#));
        if given.is_some_and(|given| !repeatable || given.as_str() != value.as_str()) {
            return Err(ProtocolError::invalid_request(format!("`{key}` is given twice")));
        }
        params.set(key, value);
        Ok(())
    };
    for (key, id) in &route.ids {
        let id = percent_decode_str(id)
            .decode_utf8()
            .map_err(|_| ProtocolError::invalid_request("the path is not UTF-8"))?;
        // Clients repeat the path's id in the body.
        add(key, Json::string(&id), true)?;
    }
    for (name, value) in form_urlencoded::parse(route.query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
        if let Some(key) = route.template.query.iter().find(|key| same_key(&name, key)) {
            add(key, typed(key, &value)?, false)?;
        }
    }
    Ok(params)
}

fn typed(key: &str, value: &str) -> Result<Json<'static>, ProtocolError> {
    let typed = match key {
        "pageSize" | "historyLength" => value.parse::<i32>().ok().map(|number| Json::of(&number)),
        "includeArtifacts" => value.to_ascii_lowercase().parse().ok().map(Json::flag),
        _ => Some(Json::string(value)),
    };
    typed.ok_or_else(|| ProtocolError::invalid_params(format!("`{key}` cannot be `{value:.32}`")))
}

pub fn write_request(
    operation: Operation,
    mut params: Object<'_>,
    tenant: Option<&str>,
    version: Version,
) -> Result<Outbound, ProtocolError> {
    let template = TEMPLATES.iter().find(|it| it.operation == operation).expect("every operation has a route");
    let mut path = tenant.map_or(Ok(String::new()), |tenant| segment("tenant", tenant))?;
    for pattern in template.path.split('/').skip(1) {
        match placeholder(pattern) {
            Some((key, verb)) => {
                path += &(segment(key, &params.take(key).as_ref().and_then(Json::as_str).unwrap_or_default())? + verb)
            }
            None => path += &format!("/{pattern}"),
        }
    }
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (key, value) in template.query.iter().filter_map(|key| Some((key, params.take(key)?))) {
        query.append_pair(key, &value.as_str().or_else(|| value.leaf().map(Into::into)).unwrap_or_default());
    }
    let has_body = template.method == http::Method::POST;
    if let Some((key, _)) = params.entries().find(|(_, value)| !has_body && value.leaf() != Some("{}")) {
        return Err(ProtocolError::inexpressible(format!(
            "this agent speaks HTTP+JSON, where this call has no place for `{key:.64}`"
        )));
    }
    let body = has_body.then(|| Json::Object(params).to_vec().into());
    let outbound = Outbound { method: template.method.as_str(), path, query: query.finish(), body };
    Ok(match (version, operation) {
        (Version::V1, _) => outbound,
        (_, Operation::GetExtendedCard) => Outbound { path: "/v1/card".into(), ..outbound },
        (_, Operation::Subscribe) => {
            Outbound { method: "GET", path: format!("/v1{}", outbound.path), ..Outbound::default() }
        }
        _ => Outbound { path: format!("/v1{}", outbound.path), ..outbound },
    })
}

/// Some servers decode a path before they route it, so an id could pass for another route.
fn segment(key: &str, id: &str) -> Result<String, ProtocolError> {
    let lower = id.to_ascii_lowercase();
    let is_dots = matches!(id.split(';').next(), Some("" | "." | ".."));
    if is_dots
        || VERBS.iter().any(|verb| lower.contains(verb))
        || id.contains(|it: char| it.is_control() || "/\\%".contains(it))
    {
        return Err(ProtocolError::invalid_params(format!(
            "`{key}` is missing, or cannot be one segment of an HTTP+JSON path"
        )));
    }
    Ok(format!("/{}", utf8_percent_encode(id, SEGMENT)))
}
