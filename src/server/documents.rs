//! Serves a card or catalog, with revalidation.

use http::StatusCode;
use http::header::{CACHE_CONTROL, ETAG, IF_NONE_MATCH, VARY, X_CONTENT_TYPE_OPTIONS};

use super::exchange::{Exchange, JSON};
use super::head::Head;
use crate::catalog::Document;

pub async fn serve(exchange: &mut Exchange<'_>, document: Document, personal: bool) {
    let known = exchange.request().headers.get_all(IF_NONE_MATCH).iter().filter_map(|value| value.to_str().ok());
    // A compressing proxy in front turns our tag into a weak one.
    let mut known = known.flat_map(|value| value.split(',')).map(|tag| tag.trim().trim_start_matches("W/"));
    let unchanged = known.any(|tag| tag == "*" || document.etag == tag);
    let head = Head::new(if unchanged { StatusCode::NOT_MODIFIED } else { StatusCode::OK })
        .with(ETAG, document.etag)
        .with_text(VARY, "Authorization")
        .with_text(CACHE_CONTROL, if personal { "private, max-age=10" } else { "public, max-age=10" })
        .with_text(X_CONTENT_TYPE_OPTIONS, "nosniff");
    if unchanged {
        drop(exchange.respond_with_head(head).await);
    } else {
        exchange.respond(head, JSON, document.body).await;
    }
}
