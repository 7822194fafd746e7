//! The status page, rendered on the server. Its script only fetches it again.

use http::StatusCode;

use super::{STATUS_SCRIPT, escape, serve, usage};
use crate::runtime::{Figures, LinkStatus, QuotaStatus, SourceStatus, Status, TokenStatus};
use crate::server::http::exchange::Exchange;
use crate::server::http::head::Head;

/// Past this, a table points to `/status`.
const MAX_ROWS: usize = 500;

pub async fn status(exchange: &mut Exchange<'_>) {
    let status = Status::of(exchange.shared).await;
    let verdict = |is_good, good, bad| if is_good { toned("good", good) } else { toned("bad", bad) };
    let figures = [
        ("Proxy", verdict(status.ready, "ready", "not ready")),
        ("Last reload", verdict(status.last_reload.errors.is_empty(), "accepted", "rejected")),
        ("Task records", verdict(status.state.last_error.is_none(), "writable", "failing")),
        ("Connections", status.open_connections.to_string()),
        ("Streams", status.open_streams.to_string()),
        ("Hosted tasks", status.hosted_tasks.to_string()),
    ];
    let figures = figures.map(|(name, figure)| format!(r#"<div class="panel"><h3>{name}</h3><p>{figure}</p></div>"#));
    let problems = status.problems().map(|(what, why)| [escape(&what), escape(why)]);
    let traffic = status.traffic.agents.iter().map(|(agent, it)| {
        [escape(agent), it.requests.to_string(), it.client_errors.to_string(), it.server_errors.to_string()]
    });
    let refusals = status.traffic.refusals.iter().map(|(reason, count)| [escape(reason), count.to_string()]);
    let text = |cell: String| escape(&cell);
    let body = format!(
        r#"<p id="stale" class="panel notice bad" role="alert" hidden>The proxy does not answer. This is what it last said.</p>
<div id="status"><header><div><h1>legation status</h1><p class="muted">{url} · version {version} · config read {at}</p></div></header>
<main class="stack">{rejected}<div class="figures">{figures}</div>{problems}{sources}{links}
<div class="columns">{chart}{usage}</div><div class="columns">{quotas}{tokens}</div><div class="columns">{refusals}{traffic}</div>
<p><a href="status">As JSON</a> · <a href="metrics">Metrics</a></p></main></div>"#,
        url = escape(&status.public_url),
        version = escape(&status.version),
        at = status.last_reload.accepted_at.format("%F %T UTC"),
        rejected = match status.last_reload.rejection() {
            Some(text) => format!(r#"<p class="panel wait">{}</p>"#, escape(&text)),
            None => "<p hidden></p>".into(),
        },
        figures = figures.concat(),
        problems = table("Needs attention", ["What", "Why"], problems),
        sources =
            table("Sources", ["Name", "State", "Address", "Card age", "Agents"], status.sources.iter().map(source)),
        links = match &status.links[..] {
            [] => "<p hidden></p>".into(),
            links => table("Links", LinkStatus::COLUMNS, links.iter().map(|it| it.row().map(text))),
        },
        chart = usage::chart(&status.figures.usage),
        usage = table(&format!("Usage in {} days", Figures::DAYS), usage::COLUMNS, usage::rows(&status.figures.usage)),
        quotas = table("Quotas", QuotaStatus::COLUMNS, status.figures.quotas.iter().map(|it| it.row().map(text))),
        tokens = table("Tokens", TokenStatus::COLUMNS, status.figures.tokens.iter().map(|it| it.row().map(text))),
        traffic = table("Requests since the start", ["Agent", "All", "4xx", "5xx"], traffic),
        refusals = table("Refusals", ["Reason", "Count"], refusals),
    );
    serve(exchange, Head::new(StatusCode::OK), "legation status", &body, STATUS_SCRIPT).await;
}

fn source(source: &SourceStatus) -> [String; 5] {
    let tone = match source.state.as_str() {
        "up" => "good",
        "down" => "bad",
        _ => "muted",
    };
    let name = format!("<strong>{}</strong> {}", escape(&source.name), toned("muted", &source.kind));
    [name, toned(tone, &source.state), escape(&source.base_url), source.card_age(), escape(&source.agent_names())]
}

fn toned(class: &str, text: &str) -> String {
    format!(r#"<span class="{class}">{}</span>"#, escape(text))
}

/// Cells are HTML.
fn table<const N: usize>(title: &str, heads: [&str; N], mut rows: impl Iterator<Item = [String; N]>) -> String {
    // A phone shows each cell on a line of its own, after its label.
    let cell = |(head, cell): (&&str, String)| format!(r#"<td data-label="{head}">{cell}</td>"#);
    let row = |row: [String; N]| format!("<tr>{}</tr>", String::from_iter(heads.iter().zip(row).map(cell)));
    let body: String = rows.by_ref().take(MAX_ROWS).map(row).collect();
    let more = if rows.next().is_some() { r#"<p class="muted">The rest are in the JSON.</p>"# } else { "" };
    let content = match body.is_empty() {
        true => r#"<p class="muted">Nothing.</p>"#.into(),
        false => format!("<table><tr><th>{}</th></tr>{body}</table>{more}", heads.join("</th><th>")),
    };
    format!(r#"<section class="panel"><h2>{title}</h2>{content}</section>"#)
}
