//! One request's way to its caller, in either version of HTTP.
//!
//! What Pingora does for HTTP/2 is boxed, so that its state is not part of every HTTP/1 connection.

use std::net::{IpAddr, Ipv4Addr};

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::l4::socket::SocketAddr;

use super::head::Head;
use super::http1::Http1;
use crate::boxed::boxed;

/// The caller has left, or has stopped reading.
pub struct Gone;

pub enum Session<'a> {
    Http1(&'a mut Http1),
    Http2(&'a mut ServerSession),
}

impl Session<'_> {
    pub fn request(&self) -> &Parts {
        match self {
            Self::Http1(session) => &session.request,
            Self::Http2(session) => session.req_header(),
        }
    }

    pub fn peer(&self) -> IpAddr {
        match self {
            Self::Http1(session) => session.peer,
            Self::Http2(session) => ip_of(session.client_addr()),
        }
    }

    /// For a wait that may be long. Only the request's method and version are sure to stay.
    pub fn forget_head(&mut self) {
        if let Self::Http1(session) = self {
            session.forget_head();
        }
    }

    pub fn close_afterwards(&mut self) {
        if let Self::Http1(session) = self {
            session.close_afterwards();
        }
    }

    pub async fn read_body(&mut self) -> Result<Option<Bytes>, Gone> {
        match self {
            Self::Http1(session) => session.read_body().await.map_err(gone),
            Self::Http2(session) => boxed(|| session.read_request_body()).await.map_err(gone),
        }
    }

    pub fn has_body_ended(&mut self) -> bool {
        match self {
            Self::Http1(session) => session.has_body_ended(),
            Self::Http2(session) => session.is_body_done(),
        }
    }

    pub async fn hung_up(&mut self) {
        match self {
            Self::Http1(session) => session.hung_up().await,
            Self::Http2(session) => drop(boxed(|| session.read_body_or_idle(true)).await),
        }
    }

    /// Pingora sends no interim response over HTTP/2.
    pub async fn write_continue(&mut self) -> Result<(), Gone> {
        if let Self::Http1(session) = self { session.write_continue().await.map_err(gone) } else { Ok(()) }
    }

    pub async fn write_head(&mut self, head: Head) -> Result<(), Gone> {
        match self {
            Self::Http1(session) => session.write_head(head).await.map_err(gone),
            Self::Http2(session) => boxed(|| session.write_response_header(head.into())).await.map_err(gone),
        }
    }

    pub async fn write_body(&mut self, bytes: Bytes) -> Result<(), Gone> {
        match self {
            Self::Http1(session) => session.write_body(&bytes).await.map_err(gone),
            Self::Http2(session) => boxed(|| session.write_response_body(bytes, false)).await.map_err(gone),
        }
    }

    /// Only gRPC has any.
    pub async fn write_trailers(&mut self, trailers: HeaderMap) -> Result<(), Gone> {
        let Self::Http2(session) = self else { return Err(Gone) };
        boxed(|| session.write_response_trailers(trailers)).await.map_err(gone)
    }

    pub async fn finish_body(&mut self) -> Result<(), Gone> {
        match self {
            Self::Http1(session) => session.finish_body().await.map_err(gone),
            Self::Http2(session) => boxed(|| session.finish_body()).await.map_err(gone),
        }
    }
}

/// A link has no address.
pub fn ip_of(address: Option<&SocketAddr>) -> IpAddr {
    address.and_then(SocketAddr::as_inet).map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.ip().to_canonical())
}

fn gone<E>(_: E) -> Gone {
    Gone
}
