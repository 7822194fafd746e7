//! Asks a server that has no card at its root which agents it has. A list counts by its shape.

use futures_util::future::join_all;
use percent_encoding::utf8_percent_encode;
use serde_json::Value;

use super::inspect::Inspector;
use super::location::Location;
use crate::a2a::rest::SEGMENT;
use crate::config::Address;
use crate::upstream::UpstreamError;

/// Each becomes a table of its own. The search below asks for one more.
pub const MAX_LISTED: usize = 100;

/// A list's path, the body to post there, and the folder that holds the agents of an array.
const LISTS: [(&str, Option<&str>, &str); 6] = [
    // Agno. Mastra has a table by id here, under its prefix.
    ("/agents", None, "/a2a/agents"),
    ("/teams", None, "/a2a/teams"),
    ("/workflows", None, "/a2a/workflows"),
    ("/api/agents", None, "/a2a/agents"),
    // LangGraph.
    ("/assistants/search", Some(r#"{"limit":101}"#), "/a2a"),
    // ADK's `api_server`.
    ("/list-apps", None, "/a2a"),
];

pub struct Listed {
    /// Its id and what else the server calls it, each as a URL would spell it.
    pub names: Vec<String>,
    pub location: Location,
}

#[derive(Default)]
pub struct Lists {
    pub agents: Vec<Listed>,
    pub wants_token: bool,
}

pub async fn read(inspector: &Inspector<'_>, root: &Address) -> Lists {
    let ask = async |(path, body, folder)| {
        let address = root.join(path)?;
        Some((inspector.ask(&address, body).await.ok()?, path, folder))
    };
    let mut lists = Lists::default();
    for ((status, body), path, folder) in join_all(LISTS.map(ask)).await.into_iter().flatten() {
        lists.wants_token |= UpstreamError::refuses_credential(status);
        let list = serde_json::from_slice(&body).ok().filter(|_| status.is_success());
        match (list, path.strip_suffix("/agents")) {
            (Some(Value::Array(items)), _) => lists.agents.extend(items.iter().filter_map(|item| {
                let names = ["assistant_id", "id", "name", "graph_id"].map(|key| &item[key]);
                let names: Vec<_> = [item].into_iter().chain(names).filter_map(|it| segment(it.as_str()?)).collect();
                Some(Listed { location: Location::at(root.join(&format!("{folder}/{}", names.first()?))?), names })
            })),
            (Some(Value::Object(table)), Some(prefix)) => {
                let agents = table.iter().filter(|(_, agent)| agent["name"].is_string());
                lists.agents.extend(agents.filter_map(|(id, _)| {
                    let id = segment(id)?;
                    let location = Location::with_named_card(&root.join(&format!("{prefix}/"))?, &id)?;
                    Some(Listed { names: vec![id], location })
                }));
            }
            _ => {}
        }
    }
    lists
}

/// The server chose the name, so it must not lead out of its folder.
fn segment(name: &str) -> Option<String> {
    let is_segment = !name.trim_matches('.').is_empty() && !name.contains(['/', '\\']);
    is_segment.then(|| utf8_percent_encode(name, SEGMENT).to_string())
}
