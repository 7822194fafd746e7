//! Checks a webhook URL that a caller asks an agent to post to.

use std::sync::Arc;

use url::Url;

use super::{DialError, Dns, Guard};
use crate::config::Origin;

const MAX_URL_BYTES: usize = 8192;

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("{0}")]
    Malformed(&'static str),
    /// One message for both causes, or callers could map the names inside the network.
    #[error("its host is not a public address, or does not resolve")]
    Denied(#[source] DialError),
}

pub async fn check_webhook(url: &str, guard: &Guard, dns: &Arc<Dns>) -> Result<(), WebhookError> {
    let origin = Arc::new(plain_origin(url).map_err(WebhookError::Malformed)?);
    let host = origin.host().ok_or(WebhookError::Malformed("it has no host"))?;
    let addresses = dns.resolve(host).await.map_err(|error| WebhookError::Denied(error.into()))?;
    guard.allow(&origin, addresses).map(drop).map_err(|denied| WebhookError::Denied(denied.into()))
}

/// The agent parses the URL again with another library, so only one spelling of a host passes.
fn plain_origin(text: &str) -> Result<Origin, &'static str> {
    if text.len() > MAX_URL_BYTES {
        return Err("it is longer than 8 KiB");
    }
    if text.contains(|letter: char| letter == '\\' || letter.is_whitespace() || letter.is_control()) {
        return Err("it holds a backslash, a space or a control character");
    }
    let origin = Url::parse(text).ok().as_ref().and_then(Origin::of).ok_or("it is not an http or https URL")?;
    let after_scheme = text.split_once(':').and_then(|(_, rest)| rest.strip_prefix("//")).unwrap_or_default();
    let authority = after_scheme.split(['/', '?', '#']).next().unwrap_or_default();
    let with_port = match &origin {
        Origin::Tcp { host, port, .. } => format!("{host}:{port}"),
        Origin::Unix(_) | Origin::Link(_) => String::new(),
    };
    if ![origin.authority(), with_port].iter().any(|plain| plain.eq_ignore_ascii_case(authority)) {
        return Err("its host is not spelled plainly, or it holds a user name");
    }
    Ok(origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_spellings_pass() {
        for url in
            ["https://Hooks.example/a?b=@c", "http://hooks.example:80", "https://[2600::1]:8443/", "http://1.0.0.1#x"]
        {
            assert!(plain_origin(url).is_ok(), "{url}");
        }
        let odd = [
            "http://hooks.example\\@127.0.0.1/",
            "http://127.0.0.1@hooks.example/",
            "http://@hooks.example/",
            "http://2130706433/",
            "http://0x7f.1/",
            "http://010.0.0.1/",
            "http://hooks%2eexample/",
            "http://ⓗooks.example/",
            "http:hooks.example/://hooks.example",
            "http:///hooks.example",
            " http://hooks.example",
            "http://hooks.exa\tmple",
            "file:///etc/passwd",
            "",
        ];
        for url in odd {
            assert!(plain_origin(url).is_err(), "{url}");
        }
    }
}
