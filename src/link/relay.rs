//! Passes another proxy's calls on to the links that this one holds. It reads nothing of them but the peer's name.

use std::future::{pending, poll_fn};
use std::sync::Arc;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use pingora_core::protocols::http::v2::write_body;
use tokio::io::DuplexStream;

use super::Peers;
use super::http2::{Started, server};

pub(super) async fn serve(peers: Arc<Peers>, stream: DuplexStream) -> Option<()> {
    let mut connection = server().handshake(stream).await.ok()?;
    loop {
        let (request, respond) = connection.accept().await?.ok()?;
        tokio::spawn(forward(peers.clone(), request, respond));
    }
}

/// Whatever fails, dropping the streams resets both, which says that the call may have run.
async fn forward(
    peers: Arc<Peers>,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Option<()> {
    let ((head, body), _counted) = (request.into_parts(), peers.relayed.clone());
    let (peer, has_body) = (head.uri.host().and_then(|name| peers.find(name)), !body.is_end_stream());
    let started = peer.and_then(|peer| peer.start_here(http::Request::from_parts(head, ()), has_body).ok());
    let Some(Started { response, body: upload, place: _place }) = started else {
        respond.send_reset(Reason::REFUSED_STREAM);
        return None;
    };
    let request = async {
        if has_body {
            copy(body, upload).await;
        }
        pending().await
    };
    let reply = async {
        let (head, body) = tokio::select! {
            response = response => response.ok()?.into_parts(),
            _ = poll_fn(|context| respond.poll_reset(context)) => return None,
        };
        copy(body, respond.send_response(http::Response::from_parts(head, ()), false).ok()?).await
    };
    tokio::select! {
        never = request => never,
        outcome = reply => outcome,
    }
}

/// Only as fast as `to` takes it.
async fn copy(mut from: RecvStream, mut to: SendStream<Bytes>) -> Option<()> {
    loop {
        let chunk = tokio::select! {
            chunk = from.data() => chunk.transpose().ok()?,
            _ = poll_fn(|context| to.poll_reset(context)) => return None,
        };
        let Some(chunk) = chunk else { return to.send_data(Bytes::new(), true).ok() };
        let length = chunk.len();
        // The library ends a connection after a hundred empty frames that do not end their stream.
        if length > 0 {
            write_body(&mut to, chunk, false, None).await.ok()?;
        }
        from.flow_control().release_capacity(length).ok()?;
    }
}
