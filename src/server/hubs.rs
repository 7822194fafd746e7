//! Keeps a link open to each hub, and serves the calls that come by it as a listener would.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr, thread};

use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::Utc;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Accept, HttpSession};
use pingora_core::protocols::l4::virt::{VirtualSockOpt, VirtualSocket, VirtualSocketStream};
use pingora_core::protocols::{Stream, l4};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::http::exchange::Exchange;
use super::http::session::Session;
use super::routes::public;
use crate::access::TokenHash;
use crate::link::{self, Dialled, Hub, Notice, Notices, Socket};
use crate::runtime::{SharedState, Snapshot};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// Unless the hub has refused: its agents should be back soon after the network is.
const MAX_OUTAGE_WAIT: Duration = Duration::from_millis(1500);
const MAX_WAIT_FOR_CARDS: Duration = Duration::from_secs(1);
/// So that two proxies with one token do not take the link from each other all the time.
const WAIT_IF_REPLACED: Duration = Duration::from_secs(10);

/// Why a link takes no more calls.
enum End {
    Lost(String),
    Replaced,
}

/// Starts a thread for the links once the config has one.
pub async fn dial_hubs(shared: Arc<SharedState>) {
    // Until then its catalog may lack its own peers' agents, which the hub would withdraw.
    drop(timeout(MAX_WAIT_FOR_CARDS, shared.until(|_| shared.is_ready().then_some(()))).await);
    shared.until(|now| (!now.setup.hubs.is_empty()).then_some(())).await;
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("links".into()).spawn(move || runtime.block_on(keep_all(shared)))
    };
    if let Err(error) = start() {
        tracing::error!(%error, "no link can be opened");
    }
}

async fn keep_all(shared: Arc<SharedState>) {
    let (mut kept, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        tokio::select! {
            name = shared.until(|now| now.setup.hubs.keys().find(|name| !kept.contains(*name)).cloned()) => {
                kept.insert(name.clone());
                tasks.spawn(keep(shared.clone(), name));
            }
            Some(Ok(name)) = tasks.join_next() => drop(kept.remove(&name)),
        }
    }
}

/// Dials for as long as the config has this link, and then returns its name.
async fn keep(shared: Arc<SharedState>, name: Arc<str>) -> Arc<str> {
    let mut retries = RETRIES.build();
    loop {
        let usable = |now: &Snapshot| match now.setup.hubs.get(&name) {
            Some(hub) => hub.clone().ok().filter(|_| !shared.is_draining()).map(Some),
            None => Some(None),
        };
        let Some(hub) = shared.until(usable).await else { return name };
        let (error, wait) = match hub.dial().await {
            Ok(dialled) => {
                hub.state().since = Some(Utc::now());
                tracing::info!(link = &*name, "the link to a hub is up");
                retries = RETRIES.build();
                let (ends, mut end) = mpsc::channel(1);
                tokio::spawn(serve(shared.clone(), hub.clone(), dialled, ends));
                match end.recv().await.unwrap_or(End::Lost(String::new())) {
                    End::Lost(why) => (why, retries.next()),
                    End::Replaced => ("another proxy has opened this link".into(), Some(WAIT_IF_REPLACED)),
                }
            }
            Err(error) if error.is_refusal() => (error.to_string(), retries.next()),
            Err(error) => (error.to_string(), retries.next().min(Some(MAX_OUTAGE_WAIT))),
        };
        let before = std::mem::replace(&mut *hub.state(), link::State::down(&error));
        if before.since.is_some() || before.last_error.as_ref() != Some(&error) {
            tracing::warn!(link = &*name, error, "the link to a hub is down");
        }
        let is_reloaded = |now: &Snapshot| now.setup.hub(&name).is_none_or(|now| !Arc::ptr_eq(now, &hub)).then_some(());
        // Jitter keeps a hub's peers from all coming back at once.
        drop(timeout(wait.unwrap_or_default().mul_f64(1.0 - fastrand::f64() / 2.0), shared.until(is_reloaded)).await);
    }
}

/// `ends` is told when it is time for another link. This one may still finish its calls then.
async fn serve(shared: Arc<SharedState>, hub: Arc<Hub>, dialled: Dialled, ends: mpsc::Sender<End>) {
    let Dialled { socket, notices: Notices { outgoing, mut incoming }, destination, descriptor: _descriptor } = dialled;
    // The hub closes it once it has heard that this proxy is leaving, and its calls have ended.
    let _awaited_by_drain = shared.detached.clone();
    let withdrawn = shared.until(|now| {
        let now = now.setup.hub(&hub.link.name).filter(|now| now.credential == hub.credential);
        now.is_none_or(|now| now.dialer.guard.confirm(&destination).is_err()).then_some(())
    });
    let (mut calls, mut listens) = (pin!(accept_calls(&shared, hub.credential, socket)), true);
    let (mut withdrawn, mut told) = (pin!(withdrawn), pin!(tell(&shared, &hub, &outgoing, &ends)));
    let why = loop {
        tokio::select! {
            biased;
            notice = incoming.recv(), if listens => match notice {
                Some(Notice::Leaving) => _ = ends.try_send(End::Lost("the hub is shutting down".into())),
                Some(Notice::Replaced) => _ = ends.try_send(End::Replaced),
                notice => listens = notice.is_some(),
            },
            why = &mut calls => break why,
            () = &mut withdrawn => break "it was withdrawn".into(),
            () = &mut told => {}
        }
    };
    let is_replaced = std::iter::from_fn(|| incoming.try_recv().ok()).any(|notice| notice == Notice::Replaced);
    _ = ends.try_send(if is_replaced { End::Replaced } else { End::Lost(why) });
}

/// Tells the hub whenever its catalog here changes, and when it is to make no more calls on this link. It never ends.
async fn tell(shared: &SharedState, hub: &Hub, notices: &mpsc::Sender<Notice>, ends: &mpsc::Sender<End>) {
    let catalog = |now: &Snapshot| {
        let caller = now.setup.callers.identify(Some(hub.credential)).ok()?.caller.clone();
        Some((now.catalog.listing_for_hub(&caller).etag, now.catalog.listed_for(Some(&caller)).count()))
    };
    let read = || {
        let snapshot = shared.snapshot();
        // Weak, so that an idle link keeps no old catalog alive.
        (Arc::downgrade(&snapshot), catalog(&snapshot))
    };
    let tell_changes = async {
        let (mut seen, mut known) = read();
        loop {
            shared.until(|now| (!ptr::eq(now, seen.as_ptr())).then_some(())).await;
            let before = known;
            (seen, known) = read();
            if known != before {
                _ = notices.send(Notice::Changed).await;
            }
        }
    };
    let why_leave = |now: &Snapshot| match now.setup.hub(&hub.link.name) {
        _ if shared.is_draining() => Some("this proxy is shutting down"),
        now => now.filter(|now| !now.dials_like(hub)).map(|_| "its settings have changed"),
    };
    let why = tokio::select! {
        why = shared.until(why_leave) => why,
        never = tell_changes => never,
    };
    _ = (notices.send(Notice::Leaving).await, ends.try_send(End::Lost(why.into())));
    std::future::pending().await
}

/// Returns why the connection ended.
async fn accept_calls(shared: &Arc<SharedState>, credential: TokenHash, socket: Socket) -> String {
    let stream: Stream = Box::new(l4::stream::Stream::from(VirtualSocketStream::new(Box::new(socket))));
    let mut connection = match link::server().handshake(stream).await {
        Ok(connection) => connection,
        Err(error) => return link::explain(Err(&error)),
    };
    let digest = Arc::default();
    loop {
        match HttpSession::from_h2_conn(&mut connection, Arc::clone(&digest)).await {
            Ok(Some(H2Accept::Session(call))) => drop(tokio::spawn(answer(shared.clone(), credential, call))),
            Ok(Some(H2Accept::Rejected)) => {}
            Ok(None) => return link::explain(Ok(())),
            Err(error) => return link::explain(error.root_cause().downcast_ref().map_or(Ok(()), Err)),
        }
    }
}

async fn answer(shared: Arc<SharedState>, credential: TokenHash, call: HttpSession) {
    let (mut session, snapshot) = (ServerSession::new_http2(call), shared.snapshot());
    let mut exchange = Exchange::begin(Session::Http2(&mut session), &shared, &snapshot.setup.config);
    exchange.credential = Some(&credential);
    public::answer_hub(&mut exchange, snapshot).await;
    exchange.finish().await;
}

impl VirtualSocket for Socket {
    fn set_socket_option(&self, _: VirtualSockOpt) -> io::Result<()> {
        Ok(())
    }
}
