//! Frames what is said to a caller in its binding.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, StatusCode};

use super::exchange::{Exchange, Gone, JSON};
use super::head::Head;
use crate::a2a::{Asker, Binding, Dialect, Error, Operation, Version, grpc, jsonrpc, rest, sse};
use crate::gateway::{Content, Piece, Refusal, Response};

pub fn head(reply: &Response, asker: &Asker) -> Head {
    let head = match &reply.content {
        Content::Whole(Piece::Error(_, Some(_))) if !reply.status.is_success() => Head::new(reply.status),
        // A client backs off by the status, whatever the error says.
        Content::Whole(Piece::Error(..))
            if matches!(reply.status.as_u16(), 429 | 503) && asker.dialect != Dialect::Grpc =>
        {
            Head::new(reply.status)
        }
        Content::Whole(Piece::Error(_, Some(_))) if asker.dialect != Dialect::Rest => Head::new(StatusCode::OK),
        Content::Whole(Piece::Error(error, _)) => error_head(error, asker),
        _ => Head::new(StatusCode::OK),
    };
    let name = || HeaderName::from_static(asker.dialect.version().extensions_header());
    reply.extensions.iter().fold(head.retry_after(reply.retry_after), |head, value| head.with(name(), value))
}

pub async fn refuse(exchange: &mut Exchange<'_>, asker: &Asker, refusal: Refusal) {
    let error = exchange.note(&refusal);
    whole(exchange, error_head(&error, asker).retry_after(refusal.retry_after), asker, Piece::Error(error, None)).await;
}

pub async fn whole(exchange: &mut Exchange<'_>, head: Head, asker: &Asker, piece: Piece) {
    note_task(exchange, asker, &piece);
    if asker.dialect == Dialect::Grpc || must_be_event(exchange, &head, asker, &piece) {
        return Box::pin(async {
            if open(exchange, head, asker).await.is_ok()
                && write(exchange, asker, piece).await.is_ok_and(|goes_on| goes_on)
            {
                end(exchange, asker).await;
            }
        })
        .await;
    }
    let content_type = if asker.dialect == Dialect::Rest { rest::CONTENT_TYPE } else { JSON };
    let body = match piece {
        // An agent may answer a delete with no body, which is not JSON.
        Piece::Result(body) if body.is_empty() => Bytes::from_static(b"{}"),
        Piece::Result(body) | Piece::Event(body) | Piece::Error(_, Some(body)) => body,
        Piece::Error(error, None) => error_body(&error, asker),
    };
    exchange.respond(head, content_type, body).await;
}

pub async fn open(exchange: &mut Exchange<'_>, head: Head, asker: &Asker) -> Result<(), Gone> {
    match asker.dialect {
        Dialect::Grpc => exchange.respond_with_head(head.with_text(CONTENT_TYPE, grpc::CONTENT_TYPE)).await,
        _ => exchange.open_stream(head).await,
    }
}

/// Writes one piece of a stream, and returns whether more may follow. An error ends it.
pub async fn write(exchange: &mut Exchange<'_>, asker: &Asker, piece: Piece) -> Result<bool, Gone> {
    note_task(exchange, asker, &piece);
    let goes_on = !matches!(piece, Piece::Error(..));
    let bytes = match (piece, asker.dialect) {
        (Piece::Event(event), _) => event,
        (Piece::Result(message), Dialect::Grpc) => grpc::frame(&message),
        (Piece::Result(json), _) => sse::event("", &json).into(),
        (Piece::Error(error, _), Dialect::Grpc) => {
            return exchange.write_trailers(grpc::write_status(Some(&error))).await.map(|()| false);
        }
        (Piece::Error(error, verbatim), dialect) => {
            // Without an envelope, only the event's name tells an error from a result.
            let name = if dialect == Dialect::Rest { "event: error\n" } else { "" };
            sse::event(name, &verbatim.unwrap_or_else(|| error_body(&error, asker))).into()
        }
    };
    exchange.write(bytes).await.map(|()| goes_on)
}

/// Ends a stream that went well.
pub async fn end(exchange: &mut Exchange<'_>, asker: &Asker) {
    if asker.dialect == Dialect::Grpc {
        drop(exchange.write_trailers(grpc::write_status(None)).await);
    }
}

fn note_task(exchange: &mut Exchange<'_>, asker: &Asker, piece: &Piece) {
    if let Some(span) = exchange.record.span.as_mut().filter(|span| span.task_id.is_none()) {
        span.task_id = piece.task_id(asker);
    }
}

/// The 0.3 Python client reads even the error of a streaming call as a stream.
fn must_be_event(exchange: &Exchange<'_>, head: &Head, asker: &Asker, piece: &Piece) -> bool {
    asker.operation.is_some_and(Operation::streams)
        && head.outcome == StatusCode::OK
        && (asker.dialect.version() == Version::V03 || !matches!(piece, Piece::Error(..)))
        && exchange.accepts(sse::CONTENT_TYPE)
}

fn error_head(error: &Error, asker: &Asker) -> Head {
    match asker.dialect.binding() {
        Binding::Grpc => Head::for_grpc(error.code.status(Binding::Grpc)),
        binding => Head::new(error.code.status(binding)),
    }
}

fn error_body(error: &Error, asker: &Asker) -> Bytes {
    match asker.dialect {
        Dialect::Rest => rest::error_body(error),
        dialect => jsonrpc::error_body(&asker.id, error, dialect.version()),
    }
    .into()
}
