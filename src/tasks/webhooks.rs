//! Keeps a caller's webhook at the proxy. The agent learns only an unguessable URL on the proxy.

use std::sync::Arc;

use http::HeaderValue;

use super::{Denial, Ledger};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{Fault, Sighting, Version, notification};
use crate::store::{MAX_ID_BYTES, Record, Store, Task, Unavailable, Webhook};

pub const RELAY_PATH: &str = "/hooks/";

const MAX_SETTINGS_BYTES: usize = 16 << 10;
const SETTINGS: [&str; 3] = ["url", "token", "authentication"];

/// A webhook that a call asks for, not stored yet.
#[derive(Clone)]
pub struct Registration {
    pub key: String,
    pub config_id: Option<String>,
    pub settings: String,
    pub version: Version,
}

impl Registration {
    /// Takes the URL and credentials out of `config`.
    pub fn take(config: &mut Object<'_>, version: Version) -> Result<Self, Fault> {
        let settings = Object::from(SETTINGS.map(|key| (key, config.take(key).unwrap_or(Json::NULL))));
        let is_header = |(_, value): &(_, String)| HeaderValue::from_str(value).is_ok();
        let is_sound = settings.text("url").is_some() && credentials(&settings).iter().all(is_header);
        let (settings, config_id) =
            (Json::Object(settings).to_text(), config.text("id").filter(|id| !id.is_empty()).map(String::from));
        if !is_sound || settings.len() + config_id.as_ref().map_or(0, String::len) > MAX_SETTINGS_BYTES {
            return Err(Fault::invalid_params(
                "a webhook needs a `url`, credentials that fit in a header, and at most 16 KiB",
            ));
        }
        Ok(Self { key: super::unguessable_id()?, config_id, settings, version })
    }
}

impl Ledger {
    pub async fn register(&self, registration: Registration, task_id: Option<String>) -> Result<Webhook, Denial> {
        let Registration { key, config_id, settings, version } = registration;
        let webhook = Webhook {
            key,
            source: self.source.clone(),
            agent: self.agent.clone(),
            caller: self.caller.clone(),
            owner: self.owner.clone(),
            replica: self.replica.clone(),
            task_id,
            config_id,
            settings,
            version,
        };
        self.store.put(Record::Webhook(webhook.clone())).await?.map(|_| webhook).ok_or(Denial::TooManyWebhooks)
    }

    pub async fn unregister(&self, task_id: String, config_id: String) -> Result<(), Unavailable> {
        self.store.put(Record::WebhookRemoved { source: self.source.clone(), task_id, config_id }).await.map(drop)
    }

    /// Puts the caller's own settings back into a config that the agent returned. Whoever knows
    /// the relay's URL can post to it, so it is never shown.
    pub async fn restore(&self, config: &mut Object<'static>) -> Result<(), Unavailable> {
        let url = config.text("url").unwrap_or_default();
        let Some(key) = url.rsplit_once(RELAY_PATH).map(|(_, key)| key.to_owned()) else { return Ok(()) };
        if let Some(webhook) = self.store.webhook(key).await?.filter(|webhook| webhook.source == self.source) {
            config.overlay(self.shown(&webhook));
        }
        Ok(())
    }

    /// A shared task may have another caller's webhook, whose URL and credentials stay its own.
    pub fn shown(&self, webhook: &Webhook) -> Object<'static> {
        let is_own = webhook.caller == self.caller && webhook.owner == self.owner;
        if is_own { settings(webhook) } else { Object::from([("url", Json::string(""))]) }
    }
}

/// The caller's `url`, `token` and `authentication`.
pub(super) fn settings(webhook: &Webhook) -> Object<'static> {
    let settings =
        Json::parse(webhook.settings.as_bytes(), Strictness::Structure).and_then(|it| it.into_object("settings"));
    let mut settings = settings.map(Object::into_owned).unwrap_or_default();
    SETTINGS.into_iter().for_each(|key| settings.rename(key, key));
    settings
}

/// The headers by which the receiver knows a notification.
pub(super) fn credentials(settings: &Object<'_>) -> Vec<(&'static str, String)> {
    let token = settings
        .text("token")
        .filter(|token| !token.is_empty())
        .map(|token| ("X-A2A-Notification-Token", token.into()));
    let authorization = settings.object("authentication").and_then(|it| {
        let credentials = it.text("credentials").filter(|credentials| !credentials.is_empty())?;
        Some(("Authorization", format!("{} {credentials}", it.text("scheme").unwrap_or("Bearer".into()))))
    });
    token.into_iter().chain(authorization).collect()
}

#[derive(Debug, thiserror::Error)]
pub enum Unaccepted {
    #[error(transparent)]
    Malformed(#[from] Fault),
    #[error("too many notifications are waiting")]
    QueueFull,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Queues what an agent posted. It may be the first that the caller hears of the task.
pub async fn accept(store: &Arc<dyn Store>, webhook: &Webhook, body: &[u8]) -> Result<(), Unaccepted> {
    store.check_writable().await?;
    let event = notification::read(body)?;
    let sighting = Sighting::of(&event);
    let body = notification::write(event, webhook.version)?;
    // Or whoever learned the URL could claim any task that has no record.
    match (&webhook.task_id, &sighting.task_id) {
        (Some(own), Some(named)) if own != named => {
            return Err(Fault::invalid_params("this webhook is another task's").into());
        }
        (None, Some(named)) if named.len() <= MAX_ID_BYTES => {
            store.put(Record::Webhook(Webhook { task_id: Some(named.clone()), ..webhook.clone() })).await?;
        }
        _ => {}
    }
    if let Some(task) = Task::sighted(sighting, webhook.agent.clone(), webhook.owner.clone(), webhook.replica.clone()) {
        let claim = store.put(Record::Task { source: webhook.source.clone(), task, body: None }).await?;
        claim.ok_or_else(|| Fault::invalid_params("the task is another caller's"))?;
    }
    store.put(Record::Notification { key: webhook.key.clone(), body }).await?.map(drop).ok_or(Unaccepted::QueueFull)
}
