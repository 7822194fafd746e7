//! The binding's routes, as one table that is read in both directions.

use http::Method;

use crate::a2a::Operation;

pub(super) struct Template {
    pub operation: Operation,
    pub method: Method,
    /// A segment `{key}`, perhaps followed by `:verb`, stands for a param.
    pub path: &'static str,
    pub query: &'static [&'static str],
}

const fn route(operation: Operation, method: Method, path: &'static str, query: &'static [&'static str]) -> Template {
    Template { operation, method, path, query }
}

/// An operation's first route is the one that the proxy calls.
pub(super) static TEMPLATES: [Template; 12] = [
    route(Operation::Send, Method::POST, "/message:send", &[]),
    route(Operation::SendStreaming, Method::POST, "/message:stream", &[]),
    route(Operation::CancelTask, Method::POST, "/tasks/{id}:cancel", &[]),
    // The specification's prose says POST and its proto says GET.
    route(Operation::Subscribe, Method::POST, "/tasks/{id}:subscribe", &[]),
    route(Operation::Subscribe, Method::GET, "/tasks/{id}:subscribe", &[]),
    route(Operation::GetTask, Method::GET, "/tasks/{id}", &["historyLength"]),
    route(
        Operation::ListTasks,
        Method::GET,
        "/tasks",
        &["contextId", "status", "pageSize", "pageToken", "historyLength", "statusTimestampAfter", "includeArtifacts"],
    ),
    route(Operation::CreateWebhook, Method::POST, "/tasks/{taskId}/pushNotificationConfigs", &[]),
    route(Operation::ListWebhooks, Method::GET, "/tasks/{taskId}/pushNotificationConfigs", &["pageSize", "pageToken"]),
    route(Operation::GetWebhook, Method::GET, "/tasks/{taskId}/pushNotificationConfigs/{id}", &[]),
    route(Operation::DeleteWebhook, Method::DELETE, "/tasks/{taskId}/pushNotificationConfigs/{id}", &[]),
    route(Operation::GetExtendedCard, Method::GET, "/extendedAgentCard", &[]),
];

pub(super) const VERBS: [&str; 2] = [":cancel", ":subscribe"];

/// A request's operation, and the parts of its URL that hold params, still percent-encoded.
#[derive(Clone)]
pub struct Route {
    pub(super) template: &'static Template,
    pub(super) ids: Vec<(&'static str, String)>,
    pub(super) query: String,
}

impl Route {
    /// `path` is what follows the agent's URL. The error lists the methods that it takes, if any.
    pub fn find(method: &Method, path: &str, query: Option<&str>) -> Result<Self, Vec<&'static str>> {
        let mut allowed = Vec::new();
        for (template, ids) in TEMPLATES.iter().filter_map(|template| Some((template, template.ids_in(path)?))) {
            if template.method == method {
                return Ok(Self { template, ids, query: query.unwrap_or_default().to_owned() });
            }
            allowed.push(template.method.as_str());
        }
        Err(allowed)
    }

    pub fn exists(path: &str) -> bool {
        TEMPLATES.iter().any(|template| template.ids_in(path).is_some())
    }

    pub fn operation(&self) -> Operation {
        self.template.operation
    }
}

impl Template {
    fn ids_in(&self, path: &str) -> Option<Vec<(&'static str, String)>> {
        let (mut segments, mut ids) = (path.split('/'), Vec::new());
        for pattern in self.path.split('/') {
            let segment = segments.next()?;
            match placeholder(pattern) {
                Some((key, verb)) => {
                    let is_id = |id: &&str| !id.is_empty() && !VERBS.iter().any(|verb| id.ends_with(verb));
                    ids.push((key, segment.strip_suffix(verb).filter(is_id)?.to_owned()));
                }
                None if segment == pattern => {}
                None => return None,
            }
        }
        segments.next().is_none().then_some(ids)
    }
}

/// The key and verb of a template's segment, if it stands for a param.
pub(super) fn placeholder(pattern: &'static str) -> Option<(&'static str, &'static str)> {
    pattern.strip_prefix('{')?.split_once('}')
}
