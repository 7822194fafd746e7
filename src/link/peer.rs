//! The hub's end: one peer that dials in, and whichever link is its present one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::http2::{Client, Started, explain};
use super::{Notice, Notices, Reply, SendError, Socket, State};
use crate::egress::Stream;

const MIN_CHANGE_INTERVAL: Duration = Duration::from_millis(50);

pub struct Peer {
    pub name: Arc<str>,
    slot: watch::Sender<Slot>,
    /// That of all peers.
    changed: Arc<Notify>,
}

pub struct Changes(watch::Receiver<Slot>);

#[derive(Default)]
struct Slot {
    link: Option<Link>,
    last_error: Option<String>,
    /// The last two connections at this proxy. The older may finish its calls, and ends when a third comes.
    connections: [Option<oneshot::Sender<()>>; 2],
}

struct Link {
    client: Client,
    holder: Holder,
    stamp: Stamp,
}

enum Holder {
    This(mpsc::Sender<Notice>),
    /// Another proxy, by its id.
    Other(u64),
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize, serde::Serialize)]
pub(super) struct Stamp {
    /// It also tells one link from another, and the newer from the older.
    since: DateTime<Utc>,
    /// Rises with each change of its catalog.
    version: u64,
}

impl Peer {
    pub(super) fn new(name: &Arc<str>, changed: &Arc<Notify>) -> Self {
        Self { name: name.clone(), slot: watch::Sender::default(), changed: changed.clone() }
    }

    pub fn is_up(&self) -> bool {
        self.slot.borrow().link.is_some()
    }

    pub fn state(&self) -> State {
        let Slot { link, last_error, .. } = &*self.slot.borrow();
        let is_elsewhere = link.as_ref().is_some_and(|link| matches!(link.holder, Holder::Other(_)));
        State { since: link.as_ref().map(|link| link.stamp.since), is_elsewhere, last_error: last_error.clone() }
    }

    pub fn changes(&self) -> Changes {
        Changes(self.slot.subscribe())
    }

    /// It is written to one link, once.
    pub async fn send(&self, head: http::Request<()>, body: Option<Bytes>) -> Result<http::Response<Reply>, SendError> {
        let Started { response, body: mut upload, place } = self.start(head, body.is_some(), |_| true)?;
        // If this fails so does the response, unless that has come early.
        body.into_iter().for_each(|body| drop(upload.send_data(body, true)));
        Ok(response.await?.map(|body| Reply { body, _place: place }))
    }

    /// For another proxy's call, which must not be passed on again.
    pub(super) fn start_here(&self, head: http::Request<()>, has_body: bool) -> Result<Started, SendError> {
        self.start(head, has_body, |holder| matches!(holder, Holder::This(_)))
    }

    /// Makes a connection the peer's link, until it ends or `cut` gives a reason to end it. `leaving` asks the peer to dial again.
    pub async fn carry(
        &self,
        stream: Stream,
        ping_interval: Duration,
        leaving: impl Future<Output = ()>,
        cut: impl Future<Output = &'static str>,
    ) -> String {
        let (socket, Notices { outgoing, mut incoming }) = Socket::accepted(stream, ping_interval).await;
        let (client, connection) = match Client::open(socket).await {
            Ok(opened) => opened,
            Err(error) => return error.to_string(),
        };
        let (since, superseded) = self.begin(client, outgoing.clone());
        let listen = async {
            while let Some(notice) = incoming.recv().await {
                match notice {
                    Notice::Changed => {
                        self.change(since, |slot| slot.link.iter_mut().for_each(|it| it.stamp.version += 1))
                    }
                    Notice::Leaving => self.end(since, "the peer has left it"),
                    Notice::Replaced => {}
                }
            }
        };
        let ask_to_leave = async {
            leaving.await;
            _ = outgoing.send(Notice::Leaving).await;
        };
        let why = tokio::select! {
            outcome = connection => explain(outcome.as_ref().copied()),
            why = cut => why.into(),
            _ = superseded => "two newer links have come".into(),
            _ = async { tokio::join!(listen, ask_to_leave, std::future::pending::<()>()) } => String::new(),
        };
        self.end(since, &why);
        why
    }

    pub(super) fn stamp_if_here(&self) -> Option<Stamp> {
        self.slot.borrow().link.as_ref().filter(|it| matches!(it.holder, Holder::This(_))).map(|it| it.stamp)
    }

    /// Takes another proxy's word on the link that it holds, with the way to that proxy.
    pub(super) fn follow(&self, proxy: u64, held: Option<(Stamp, &Client)>) {
        self.slot.send_if_modified(|slot| {
            let is_from_there =
                slot.link.as_ref().is_some_and(|it| matches!(it.holder, Holder::Other(id) if id == proxy));
            let is_news = |stamp: Stamp| {
                slot.link.as_ref().is_none_or(|it| it.stamp.since < stamp.since || is_from_there && it.stamp != stamp)
            };
            match held {
                Some((stamp, client)) if is_news(stamp) => {
                    slot.replace(Link { client: client.clone(), holder: Holder::Other(proxy), stamp })
                }
                None if is_from_there => {
                    (slot.link, slot.last_error) = (None, Some("it ended at the proxy that held it".into()))
                }
                _ => return false,
            }
            true
        });
    }

    fn start(&self, head: http::Request<()>, has_body: bool, by: fn(&Holder) -> bool) -> Result<Started, SendError> {
        let link = self.slot.borrow().link.as_ref().filter(|it| by(&it.holder)).map(|it| (it.client.clone(), it.stamp));
        let (client, Stamp { since, .. }) = link.ok_or(SendError::Down)?;
        // As when its stream ids are used up. Letting go of it makes the peer dial again.
        let is_spent = |error: &SendError| matches!(error, SendError::Down);
        client
            .start(head, has_body)
            .inspect_err(|error| _ = is_spent(error).then(|| self.end(since, "it took no more calls")))
    }

    fn begin(&self, client: Client, notices: mpsc::Sender<Notice>) -> (DateTime<Utc>, oneshot::Receiver<()>) {
        let (mut since, (keep, superseded)) = (Utc::now(), oneshot::channel());
        self.slot.send_modify(|slot| {
            // The older one may be dated by another proxy's clock.
            since = slot.link.as_ref().map_or(since, |older| since.max(older.stamp.since + TimeDelta::microseconds(1)));
            slot.replace(Link { client, holder: Holder::This(notices), stamp: Stamp { since, version: 0 } });
            slot.connections = [slot.connections[1].take(), Some(keep)];
        });
        self.changed.notify_one();
        (since, superseded)
    }

    fn end(&self, since: DateTime<Utc>, why: &str) {
        self.change(since, |slot| (slot.link, slot.last_error) = (None, Some(why.into())));
    }

    /// Only while that link is the present one.
    fn change(&self, since: DateTime<Utc>, change: impl FnOnce(&mut Slot)) {
        let is_present = |slot: &Slot| slot.link.as_ref().is_some_and(|link| link.stamp.since == since);
        if self.slot.send_if_modified(|slot| is_present(slot).then(|| change(slot)).is_some()) {
            self.changed.notify_one();
        }
    }
}

impl Changes {
    /// Resolves a moment after a link has come or gone, or its catalog has changed. Changes within that moment count as one.
    pub async fn next(&mut self) {
        let mut seen = self.0.clone();
        drop(seen.changed().await);
        tokio::time::sleep(MIN_CHANGE_INTERVAL).await;
        self.0.mark_unchanged();
    }
}

impl Slot {
    fn replace(&mut self, link: Link) {
        if let Some(Link { holder: Holder::This(notices), .. }) = self.link.replace(link) {
            _ = notices.try_send(Notice::Replaced);
            self.last_error = Some("a newer link took the place of one that was still open".into());
        }
    }
}
