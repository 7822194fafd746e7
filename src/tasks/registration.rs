//! The URL and credentials that a caller gives for a webhook.

use std::sync::Arc;

use http::HeaderValue;

use super::relay_key;
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::{IdMap, ProtocolError, Version};
use crate::access::Identity;
use crate::config::Config;
use crate::store::{Holder, MessageDigest, TaskId, Webhook};

const MAX_SETTINGS_BYTES: usize = 16 << 10;
const SETTINGS: [&str; 3] = ["url", "token", "authentication"];

/// A webhook that a call asks for, not stored yet.
#[derive(Clone)]
pub struct Registration {
    pub key: String,
    pub config_id: Option<String>,
    pub settings: String,
    pub version: Version,
    pub ids: Option<Arc<IdMap>>,
}

impl Registration {
    /// Takes the URL and credentials out of `config`.
    pub fn take(config: &mut Object<'_>, version: Version, ids: Option<Arc<IdMap>>) -> Result<Self, ProtocolError> {
        let settings = Object::from(SETTINGS.map(|key| (key, config.take(key).unwrap_or(Json::NULL))));
        let is_header = |(_, value): &(_, String)| HeaderValue::from_str(value).is_ok();
        let is_sound = settings.text("url").is_some() && credentials(&settings).iter().all(is_header);
        let (settings, config_id) =
            (Json::Object(settings).to_text(), config.text("id").filter(|id| !id.is_empty()).map(String::from));
        if !is_sound || settings.len() + config_id.as_ref().map_or(0, String::len) > MAX_SETTINGS_BYTES {
            return Err(ProtocolError::invalid_params(
                "a webhook needs a `url`, credentials that fit in a header, and at most 16 KiB",
            ));
        }
        Ok(Self { key: relay_key::generate()?, config_id, settings, version, ids })
    }

    /// What the agent gets in place of the caller's URL.
    pub fn relay_url(&self, config: &Config) -> String {
        relay_key::url(&self.key, config)
    }

    /// The record, as it is until the agent has taken it.
    pub fn into_webhook(
        self,
        holder: &Arc<Holder>,
        identity: &Identity,
        task_id: Option<TaskId>,
        message: Option<MessageDigest>,
    ) -> Webhook {
        let Self { key, config_id, settings, version, ids } = self;
        // The name that its task has, so that it replaces one from before a rename.
        let caller = if identity.is(&holder.owner) { &holder.owner } else { &identity.owner }.clone();
        let (holder, claims) = (holder.clone(), identity.claims().cloned());
        Webhook {
            key,
            holder,
            caller,
            claims,
            task_id,
            message,
            config_id,
            is_confirmed: false,
            settings,
            version,
            ids,
        }
    }
}

/// What `identity` may see of a webhook. A shared task may have another caller's, whose URL and credentials stay its own.
pub fn shown(webhook: Option<&Webhook>, identity: &Identity) -> Object<'static> {
    webhook.filter(|it| identity.is(&it.caller)).map_or_else(|| Object::from([("url", Json::string(""))]), settings)
}

/// The caller's `url`, `token` and `authentication`.
pub fn settings(webhook: &Webhook) -> Object<'static> {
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
