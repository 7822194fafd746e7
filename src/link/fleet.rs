//! Lets every proxy of a fleet use the links that another holds.
//!
//! Each announces its own every second, and at each change. Calls go to the holder through Redis too,
//! so that the proxies need no address of each other, and no credential beside that one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::http2::{Client, explain};
use super::peer::Stamp;
use super::pipe::{Ends, Inlet, Kind, Message};
use super::{Peers, relay};
use crate::store::{Bus, Store, Unavailable};

const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);
/// So that many links which come at once are announced together.
const MIN_ANNOUNCE_INTERVAL: Duration = Duration::from_millis(20);
/// After this a proxy counts as gone, and this one's own subscription as dead.
const MAX_SILENCE: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// It lasts as long as one subscription. The next has another id, so nobody misses a message unawares.
struct Session {
    id: u64,
    peers: Arc<Peers>,
    store: Arc<Store>,
    proxies: HashMap<u64, Proxy>,
    /// When its own announcement last came back.
    heard_at: Instant,
}

struct Proxy {
    heard_at: Instant,
    /// By their ids, whichever side opened them.
    pipes: HashMap<u64, Inlet>,
    /// For this proxy's calls, with the id of its pipe.
    client: Option<(u64, Client)>,
}

/// Never ends, unless there is no fleet.
pub async fn share_links(peers: Arc<Peers>, store: Arc<Store>) {
    let (Some(bus), mut reported) = (store.bus(), None) else { return };
    loop {
        if !peers.all().is_empty() {
            let (id, proxies, heard_at) = (fastrand::u64(..), HashMap::new(), Instant::now());
            let mut session = Session { id, peers: peers.clone(), store: store.clone(), proxies, heard_at };
            let Unavailable(error) = session.run(bus).await;
            session.forget(|_| true);
            if reported.replace(error.clone()).is_none_or(|before| before != error) {
                tracing::warn!(error, "the links that other proxies hold are out of reach");
            }
        }
        sleep(RETRY_INTERVAL).await;
    }
}

impl Session {
    async fn run(&mut self, bus: &dyn Bus) -> Unavailable {
        let mut messages = match bus.subscribe(self.id).await {
            Ok(messages) => messages,
            Err(error) => return error,
        };
        let (id, peers) = (self.id, self.peers.clone());
        let listen = async {
            while self.heard_at.elapsed() < MAX_SILENCE
                && let Ok(Some(message)) = timeout(MAX_SILENCE, messages.next()).await
            {
                if let Some(message) = Message::read(message) {
                    self.take(message).await;
                }
            }
            Unavailable("the subscription to Redis has ended".into())
        };
        tokio::select! {
            error = listen => error,
            error = announce(id, &peers, bus) => error,
        }
    }

    async fn take(&mut self, Message { kind, from, pipe, data }: Message) {
        let (ends, now) = (Ends { own: self.id, other: from, pipe }, Instant::now());
        if from == self.id {
            // Only now, when all that the others have said before has been read.
            self.heard_at = now;
            return self.forget(|proxy| now - proxy.heard_at > MAX_SILENCE);
        }
        let proxy = self.proxies.entry(from).or_insert_with(|| {
            self.peers.changed.notify_one();
            Proxy { heard_at: now, pipes: HashMap::new(), client: None }
        });
        proxy.heard_at = now;
        match kind {
            Kind::Announce => self.follow(ends, serde_json::from_slice(&data).unwrap_or_default()).await,
            Kind::Open => {
                let (stream, inlet) = ends.connect(&self.store, false);
                proxy.pipes.insert(pipe, inlet);
                tokio::spawn(relay::serve(self.peers.clone(), stream));
            }
            Kind::Data => match proxy.pipes.get(&pipe) {
                Some(inlet) => drop(inlet.send(data).await),
                None if data.is_empty() => {}
                None => _ = ends.send(&self.store, Kind::Data, Bytes::new()).await,
            },
        }
    }

    async fn follow(&mut self, ends: Ends, held: HashMap<String, Stamp>) {
        let (Some(proxy), peers) = (self.proxies.get_mut(&ends.other), self.peers.all()) else { return };
        proxy.pipes.retain(|_, inlet| !inlet.is_closed());
        if proxy.client.take_if(|(pipe, _)| !proxy.pipes.contains_key(pipe)).is_some() {
            peers.iter().for_each(|peer| peer.follow(ends.other, None));
        }
        if proxy.client.is_none() && !held.is_empty() {
            let pipe = fastrand::u64(..);
            let (stream, inlet) = Ends { pipe, ..ends }.connect(&self.store, true);
            let Ok((client, connection)) = Client::open(stream).await else { return };
            tokio::spawn(async {
                let why = explain(connection.await.as_ref().copied());
                tracing::info!(why, "the way to another proxy's links has ended");
            });
            proxy.pipes.insert(pipe, inlet);
            proxy.client = Some((pipe, client));
        }
        let client = proxy.client.as_ref().map(|(_, client)| client);
        peers.iter().for_each(|peer| peer.follow(ends.other, held.get(&*peer.name).copied().zip(client)));
    }

    fn forget(&mut self, is_gone: impl Fn(&Proxy) -> bool) {
        for (id, _) in self.proxies.extract_if(|_, proxy| is_gone(proxy)) {
            self.peers.all().iter().for_each(|peer| peer.follow(id, None));
        }
    }
}

async fn announce(id: u64, peers: &Peers, bus: &dyn Bus) -> Unavailable {
    loop {
        let all = peers.all();
        let held = HashMap::<_, _>::from_iter(all.iter().filter_map(|it| Some((&it.name, it.stamp_if_here()?))));
        let data = serde_json::to_vec(&held).unwrap_or_default().into();
        if let Err(error) =
            bus.publish(None, &Message { kind: Kind::Announce, from: id, pipe: 0, data }.to_bytes()).await
        {
            return error;
        }
        sleep(MIN_ANNOUNCE_INTERVAL).await;
        drop(timeout(ANNOUNCE_INTERVAL, peers.changed.notified()).await);
    }
}
