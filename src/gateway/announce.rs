//! Tells a chat channel that a send waits. The message's text is never in it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde_json::json;

use crate::runtime::SharedState;
use crate::store::Hold;
use crate::upstream::HttpClient;

/// Six tries, in about half a minute.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(5);

pub(super) fn announce(shared: &SharedState, hold: &Hold) {
    // Not a JWT's subject, which is another's text and could ping the whole channel.
    let (setup, caller, agent) = (shared.snapshot().setup.clone(), hold.credential.caller(), &hold.holder.agent);
    let (id, until) = (String::from(hold.id), hold.expires.format("%F %T UTC"));
    tracing::info!(caller = &*hold.caller, agent = &**agent, approval = %id, "a send awaits approval");
    let text = format!(
        "{caller} wants to send a message to {agent}. It waits for approval until {until}, as {id}: {}/#/approvals",
        setup.config.public_url
    );
    let urls =
        Vec::from_iter(setup.config.approvals_for(caller, agent).filter_map(|it| setup.notify_urls.get(&it.name)));
    for (_, &url) in urls.iter().enumerate().filter(|(position, url)| !urls[..*position].contains(url)) {
        let (url, dialer, body) = (url.clone(), setup.network.notices.clone(), json!({ "text": text }).to_string());
        tokio::spawn(async move {
            let (headers, mut waits) = ([("Content-Type", "application/json".into())], RETRIES.build());
            while let Err(error) = HttpClient::post(&dialer, &url, &headers, body.as_bytes()).deliver().await {
                match waits.next() {
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => return tracing::warn!(error = error.to_string(), "a `notify_url` was not reached"),
                }
            }
        });
    }
}
