//! A request to a source: over HTTP/1.1, or over the link that the source has opened.

use bytes::Bytes;
use http::header::CONTENT_LENGTH;

use super::http1::response::Head;
use super::response::{Response, Wire};
use super::{Upstream, UpstreamError, http1};
use crate::boxed::boxed;
use crate::config::Address;
use crate::egress::{AllowedAddrs, Dialer};
use crate::link::Peer;

pub(super) enum Request<'a> {
    Http1(&'a Dialer, http1::request::Request<'a>),
    Link(&'a Peer, Box<http::request::Builder>),
}

impl<'a> Request<'a> {
    pub fn new(upstream: &'a Upstream, method: &str, address: &Address) -> Self {
        let Some(peer) = &upstream.link else {
            return Self::Http1(&upstream.dialer, http1::request::Request::new(method, address));
        };
        let uri = format!("http://{}{}", address.authority(), address.target());
        Self::Link(peer, Box::new(http::Request::builder().method(method).uri(uri)))
    }

    #[inline(always)]
    pub fn header(&mut self, name: &str, value: impl AsRef<[u8]>) {
        match self {
            Self::Http1(_, request) => request.header(name, value),
            Self::Link(_, head) => add_header(head, name, value.as_ref()),
        }
    }

    /// `repeatable` lets it go out again if a pooled connection turns out to be dead.
    pub async fn send(
        self,
        body: Option<&'a Bytes>,
        to: &AllowedAddrs,
        repeatable: bool,
    ) -> Result<Response, UpstreamError> {
        match self {
            Self::Http1(dialer, request) => {
                request.send(body.map(AsRef::as_ref), dialer, to, repeatable).await.map(Into::into)
            }
            Self::Link(peer, head) => boxed(|| send_over_link(peer, head, body.cloned())).await,
        }
    }
}

fn add_header(head: &mut http::request::Builder, name: &str, value: &[u8]) {
    *head = std::mem::take(head).header(name, value);
}

async fn send_over_link(
    peer: &Peer,
    head: Box<http::request::Builder>,
    body: Option<Bytes>,
) -> Result<Response, UpstreamError> {
    let head = body.iter().fold(*head, |head, body| head.header(CONTENT_LENGTH, body.len())).body(());
    let head = head.map_err(|_| UpstreamError::NoLink("its link cannot carry this request's head".into()))?;
    let (head, reply) = peer.send(head, body).await?.into_parts();
    Ok(Response::new(Head::of_link(&head)?, Wire::Link(reply)))
}
