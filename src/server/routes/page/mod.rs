//! The two pages. Each is one document, whose policy lets nothing but its own style and script run.

mod status;
mod usage;

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, VARY, X_CONTENT_TYPE_OPTIONS};
use sha2::{Digest, Sha256};
pub use status::status;

use super::documents::with_links;
use crate::config::Config;
use crate::server::http::exchange::Exchange;
use crate::server::http::head::Head;

const STYLE: &str = include_str!("style.css");
const STATUS_SCRIPT: &str = include_str!("scripts/status.js");
/// Each stands after those that it imports.
const CATALOG_MODULES: [&str; 9] = [
    include_str!("scripts/dom.js"),
    include_str!("scripts/session.js"),
    include_str!("scripts/api.js"),
    include_str!("scripts/answer.js"),
    include_str!("scripts/conversation.js"),
    include_str!("scripts/recent.js"),
    include_str!("scripts/panel.js"),
    include_str!("scripts/inbox.js"),
    include_str!("scripts/catalog.js"),
];

/// The modules as one, which needs no imports and no further request.
static CATALOG_SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let lines = CATALOG_MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
});

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, catalog, status] =
        [STYLE, &CATALOG_SCRIPT, STATUS_SCRIPT].map(|text| STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{catalog}' 'sha256-{status}'; \
         connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    )
});

/// It holds no card: its script asks for those that its reader may see.
pub async fn catalog(exchange: &mut Exchange<'_>, config: &Config) {
    exchange.record.operation = "GetPage";
    let (name, url) = (escape(&config.catalog.name), escape(&config.public_url.to_string()));
    let body = format!(include_str!("catalog.html"), name = name, url = url);
    let head = with_links(Head::new(StatusCode::OK).with_text(VARY, "Accept"), &config.public_url);
    serve(exchange, head, &name, &body, &CATALOG_SCRIPT).await;
}

/// `title` and `body` are HTML.
async fn serve(exchange: &mut Exchange<'_>, head: Head, title: &str, body: &str, script: &str) {
    let head = head
        .with_text(CONTENT_SECURITY_POLICY, &POLICY)
        .with_text(CACHE_CONTROL, "no-cache")
        .with_text(REFERRER_POLICY, "same-origin")
        .with_text(X_CONTENT_TYPE_OPTIONS, "nosniff");
    let page = format!(include_str!("frame.html"), title = title, style = STYLE, body = body, script = script);
    exchange.respond(head, "text/html; charset=utf-8", page.into()).await;
}

/// For text, and for an attribute in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
