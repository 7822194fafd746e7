//! Frames what is said to a caller in its binding.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, StatusCode};

use crate::a2a::sse;
use crate::a2a::{Binding, Dialect, Error, Operation, ReplyFormat, Version};
use crate::a2a::{grpc, jsonrpc, rest};
use crate::boxed::boxed;
use crate::gateway::{Content, ProxyError, Reason, Response, ResponseItem};
use crate::link;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;
use crate::server::http::session::Gone;

pub fn head(reply: &Response, format: &ReplyFormat) -> Head {
    let head = match &reply.content {
        Content::Whole(ResponseItem::Error(_, Some(_))) if !reply.status.is_success() => Head::new(reply.status),
        // A client backs off by the status, whatever the error says.
        Content::Whole(ResponseItem::Error(..))
            if matches!(reply.status.as_u16(), 429 | 503) && format.dialect != Dialect::Grpc =>
        {
            Head::new(reply.status)
        }
        Content::Whole(ResponseItem::Error(_, Some(_))) if format.dialect != Dialect::Rest => Head::new(StatusCode::OK),
        Content::Whole(ResponseItem::Error(error, _)) => error_head(error, format),
        _ => Head::new(StatusCode::OK),
    };
    let name = || HeaderName::from_static(format.dialect.version().extensions_header());
    reply.extensions.iter().fold(head.retry_after(reply.retry_after), |head, value| head.with(name(), &**value))
}

pub async fn refuse(exchange: &mut Exchange<'_>, format: &ReplyFormat, refusal: ProxyError) {
    let error = exchange.note(&refusal);
    whole(
        exchange,
        error_head(&error, format).retry_after(refusal.retry_after),
        format,
        ResponseItem::Error(error, None),
    )
    .await;
}

/// For a call that certainly has not reached its agent. A hub is told so, and may then take a repeat of it for a new send.
pub async fn refuse_unsent(exchange: &mut Exchange<'_>, format: &ReplyFormat, refusal: ProxyError) {
    if exchange.credential.is_none() {
        return refuse(exchange, format, refusal).await;
    }
    let mut error = exchange.note(&refusal);
    // To a hub, that status would mean a fault in its own credential, and its caller would not learn the reason.
    if error.code.status(Binding::Rest) == StatusCode::FORBIDDEN {
        let message = format!("the agent's own deployment refuses the call: {}", refusal.message);
        error = ProxyError::new(Reason::UpstreamRefused, message).to_error(exchange.record.id.as_str());
    }
    let head = error_head(&error, format).retry_after(refusal.retry_after).with_text(link::UNSENT, "true");
    whole(exchange, head, format, ResponseItem::Error(error, None)).await;
}

pub async fn whole(exchange: &mut Exchange<'_>, head: Head, format: &ReplyFormat, item: ResponseItem) {
    note_task(exchange, format, &item);
    if format.dialect == Dialect::Grpc || must_be_event(exchange, &head, format, &item) {
        return boxed(|| async {
            if open(exchange, head, format).await.is_ok()
                && write(exchange, format, item).await.is_ok_and(|goes_on| goes_on)
            {
                end(exchange, format).await;
            }
        })
        .await;
    }
    let content_type = if format.dialect == Dialect::Rest { rest::CONTENT_TYPE } else { JSON };
    let body = match item {
        // An agent may answer a delete with no body, which is not JSON.
        ResponseItem::Result(body) if body.is_empty() => Bytes::from_static(b"{}"),
        ResponseItem::Result(body) | ResponseItem::Event(body) | ResponseItem::Error(_, Some(body)) => body,
        ResponseItem::Error(error, None) => error_body(&error, format),
    };
    exchange.respond(head, content_type, body).await;
}

pub async fn open(exchange: &mut Exchange<'_>, head: Head, format: &ReplyFormat) -> Result<(), Gone> {
    match format.dialect {
        Dialect::Grpc => exchange.respond_with_head(head.with_text(CONTENT_TYPE, grpc::CONTENT_TYPE)).await,
        _ => exchange.open_stream(head).await,
    }
}

/// Writes one piece of a stream, and returns whether more may follow. An error ends it.
pub async fn write(exchange: &mut Exchange<'_>, format: &ReplyFormat, item: ResponseItem) -> Result<bool, Gone> {
    note_task(exchange, format, &item);
    let goes_on = !matches!(item, ResponseItem::Error(..));
    let bytes = match (item, format.dialect) {
        (ResponseItem::Event(event), _) => event,
        (ResponseItem::Result(message), Dialect::Grpc) => grpc::frame(&message),
        (ResponseItem::Result(json), _) => sse::event("", &json).into(),
        (ResponseItem::Error(error, _), Dialect::Grpc) => {
            return exchange.write_trailers(grpc::write_status(Some(&error))).await.map(|()| false);
        }
        (ResponseItem::Error(error, verbatim), dialect) => {
            // Without an envelope, only the event's name tells an error from a result.
            let name = if dialect == Dialect::Rest { "event: error\n" } else { "" };
            sse::event(name, &verbatim.unwrap_or_else(|| error_body(&error, format))).into()
        }
    };
    exchange.write(bytes).await.map(|()| goes_on)
}

/// Ends a stream that went well.
pub async fn end(exchange: &mut Exchange<'_>, format: &ReplyFormat) {
    if format.dialect == Dialect::Grpc {
        drop(exchange.write_trailers(grpc::write_status(None)).await);
    }
}

fn note_task(exchange: &mut Exchange<'_>, format: &ReplyFormat, item: &ResponseItem) {
    if let Some(span) = exchange.record.span.as_mut().filter(|span| span.task_id.is_none()) {
        span.task_id = item.task_id(format);
    }
    // JSON-RPC and streams say 200 even for an agent's internal error.
    if let (Some(span), ResponseItem::Error(error, _)) = (&mut exchange.record.span, item) {
        span.has_failed |= error.code.status(Binding::Rest).is_server_error();
    }
}

/// The 0.3 Python client reads even the error of a streaming call as a stream.
fn must_be_event(exchange: &Exchange<'_>, head: &Head, format: &ReplyFormat, item: &ResponseItem) -> bool {
    format.operation.is_some_and(Operation::streams)
        && head.outcome == StatusCode::OK
        && (format.dialect.version() == Version::V03 || !matches!(item, ResponseItem::Error(..)))
        && exchange.accepts(sse::CONTENT_TYPE)
}

fn error_head(error: &Error, format: &ReplyFormat) -> Head {
    match format.dialect.binding() {
        Binding::Grpc => Head::for_grpc(error.status(Binding::Grpc)),
        binding => Head::new(error.status(binding)),
    }
}

fn error_body(error: &Error, format: &ReplyFormat) -> Bytes {
    match format.dialect {
        Dialect::Rest => rest::error_body(error),
        dialect => jsonrpc::error_body(&format.id, error, dialect.version()),
    }
    .into()
}
