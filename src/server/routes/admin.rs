//! The operator's listener: `/metrics`, `/status` and its page. It changes nothing and takes no token.

use http::{Method, StatusCode};

use super::{page, probes};
use crate::runtime::{Figures, Snapshot, Status};
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;

pub async fn answer(exchange: &mut Exchange<'_>, snapshot: &Snapshot) {
    exchange.skip_access_log();
    let (shared, request) = (exchange.shared, exchange.request());
    let (status, content_type, body) = match (&request.method, request.uri.path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            shared.metrics.state_writable.set(shared.store.last_error().is_none().into());
            shared.metrics.stops.set(shared.stops.all().len() as i64);
            let quotas = Figures::read_quotas(shared).await;
            let left = Vec::from_iter(quotas.iter().map(|it| ([&*it.kind, &*it.name], it.remaining)));
            (StatusCode::OK, prometheus::TEXT_FORMAT, shared.metrics.render(snapshot.source_health(), &left))
        }
        (&Method::GET | &Method::HEAD, "/status") => {
            let status = Status::of(shared).await;
            (StatusCode::OK, JSON, format!("{:#}\n", serde_json::json!(status)))
        }
        (&Method::GET | &Method::HEAD, "/") => return page::status(exchange).await,
        (&Method::GET | &Method::HEAD, "/healthz") => return probes::answer(exchange, false).await,
        (&Method::GET | &Method::HEAD, "/readyz") => return probes::answer(exchange, true).await,
        _ => (
            StatusCode::NOT_FOUND,
            "text/plain",
            "this listener serves GET /, /status, /metrics, /healthz and /readyz\n".into(),
        ),
    };
    exchange.respond(Head::new(status), content_type, body.into()).await;
}
