//! `GET /agents?q=...&tag=...`, and how any search is paid for.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::catalog::{self, Document, Hit, MAX_QUERY_BYTES};
use crate::config::Caller;
use crate::gateway::{Principal, ProxyError, Reason};
use crate::runtime::Snapshot;
use crate::telemetry::AccessRecord;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_TAGS: usize = 16;

pub struct Query {
    text: String,
    /// In lower case. An agent must have them all.
    tags: Vec<String>,
    limit: usize,
}

/// Runs work that goes through the whole catalog. Its time and its result count against the asker's account.
pub async fn in_account(
    snapshot: &Arc<Snapshot>,
    principal: &Principal,
    record: &AccessRecord,
    search: impl FnOnce(&Snapshot, Option<&Caller>) -> Result<Document, ProxyError> + Send + 'static,
) -> Result<Document, ProxyError> {
    let (account, snapshot) = (principal.account(snapshot, record), snapshot.clone());
    let caller = principal.require_token().ok().map(|identity| identity.caller.clone());
    let Document { body, etag } = account.search(move || search(&snapshot, caller.as_deref())).await??;
    Ok(Document { body: account.take(body.len())?.attach(body), etag })
}

impl Query {
    /// `None` if the URL asks for the plain list.
    pub fn read(query: &str) -> Result<Option<Self>, ProxyError> {
        let (mut text, mut tags, mut limit, mut asks) = (String::new(), Vec::new(), Some(DEFAULT_LIMIT), false);
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "q" => text = value.into(),
                "tag" => tags.push(value.into()),
                "limit" => limit = value.parse().ok(),
                _ => continue,
            }
            asks = true;
        }
        asks.then(|| Self::new(text, tags, limit)).transpose()
    }

    pub fn new(text: String, tags: Vec<String>, limit: Option<usize>) -> Result<Self, ProxyError> {
        let tags = Vec::from_iter(tags.iter().map(|tag| tag.trim().to_lowercase()).filter(|tag| !tag.is_empty()));
        let is_bounded = text.len() <= MAX_QUERY_BYTES && tags.len() <= MAX_TAGS;
        let limit = limit.filter(|limit| is_bounded && *limit <= MAX_LIMIT).ok_or_else(|| {
            let limits = format!("a `q` of {MAX_QUERY_BYTES} bytes, {MAX_TAGS} tags and a `limit` of {MAX_LIMIT}");
            ProxyError::new(Reason::BadRequest, format!("a search may have at most {limits}, which is a whole number"))
        })?;
        Ok(Self { text, tags, limit })
    }

    pub fn results(&self, snapshot: &Snapshot, caller: Option<&Caller>) -> Document {
        let tagged = snapshot.catalog.listed_for(caller).filter(|agent| {
            self.tags.iter().all(|wanted| agent.tags().iter().any(|tag| tag.to_lowercase() == *wanted))
        });
        let hits = catalog::search(tagged, &self.text);
        let item = |Hit { agent, served, score }: &Hit<'_>| {
            let skills = served.card.skills.iter().map(
                |it| json!({ "id": it.id, "name": it.name, "description": it.description, "examples": it.examples }),
            );
            let mut item = catalog::item(agent, &served.card, &snapshot.setup.config.public_url);
            (item["score"], item["streaming"]) = (json!(score), json!(served.card.streaming));
            (item["tags"], item["skills"]) = (json!(agent.tags()), skills.collect());
            if caller.is_some_and(|it| snapshot.setup.config.holds(&it.name, &agent.name)) {
                item["needs_approval"] = json!(true);
            }
            // By it the page knows whether it can afford requests of its own.
            let bursts = caller.into_iter().flat_map(|caller| agent.policies().chain([&caller.policy]));
            bursts
                .filter_map(|policy| Some(policy.rate()?.burst))
                .min()
                .into_iter()
                .for_each(|burst| item["burst"] = json!(burst));
            item
        };
        Document::render(
            &json!({ "agents": hits.iter().take(self.limit).map(item).collect::<Value>(), "total": hits.len(), "safe_retries": true }),
        )
    }
}
