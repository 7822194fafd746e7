//! `legation run`: start, supervise, and drain on a signal.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::Errors;
use crate::config::{self, Inputs};
use crate::egress::SystemRoots;
use crate::gateway::{cancel_forever, watch_holds};
use crate::runtime::{SharedState, Supervisor, WakeFlag, export_traces};
use crate::server::{Server, Sockets, dial_hubs};
use crate::store::{self, Migration};
use crate::telemetry::log;

/// How long calls that are ended at shutdown get to tell their callers.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// Enough for a write that is under way and one more, though each may wait a second for its lock.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// `upgrades` takes the listeners of a running process.
pub fn run(path: PathBuf, upgrades: bool) -> Result<(), Errors> {
    let background = Builder::new_multi_thread().worker_threads(1).thread_name("discovery").enable_all().build()?;
    let hangup = flag_for(SignalKind::hangup(), &background)?;
    let terminate = flag_for(SignalKind::terminate(), &background)?;
    let interrupt = flag_for(SignalKind::interrupt(), &background)?;
    let quit = flag_for(SignalKind::quit(), &background)?;
    // Past `ulimit -f` a write is to fail, as on a full disk, and not to end the process.
    flag_for(SignalKind::from_raw(libc::SIGXFSZ), &background)?;

    let mut inputs = Inputs::default();
    let config = config::load(&path, None, &mut inputs)?;
    let (listeners, catalog) = (config.listeners.clone(), config.public_url.catalog());
    let bound = (!upgrades).then(|| Sockets::bind(&listeners)).transpose()?;
    let roots = SystemRoots::read()?;
    let _log = log::start();
    let store = Arc::new(store::open(&config.state, Migration::new(&config))?);
    // The usual soft limit of 1,024 would allow only 500 streams.
    let open_files = rlimit::increase_nofile_limit(u64::MAX).ok();
    let mut supervisor = Supervisor::start(path, config, inputs, roots, store, background.handle().clone());
    let upgrade_socket = |supervisor: &Supervisor| supervisor.shared().snapshot().setup.config.upgrade_socket.clone();
    let sockets = match bound {
        Some(sockets) => sockets,
        None => {
            // It is to have its cards and its store before it gets its first call.
            while !supervisor.shared().is_ready() {
                supervisor.step(IDLE_CHECK_INTERVAL);
            }
            background.block_on(supervisor.shared().store.pairings(None))?;
            Sockets::inherit(&listeners, &upgrade_socket(&supervisor), || interrupt.take() || terminate.take())?
        }
    };
    let server = Server::start(&sockets, supervisor.shared())?;
    if upgrades {
        Sockets::acknowledge(&upgrade_socket(&supervisor))?;
    }
    supervisor.deliver_webhooks();
    background.spawn(cancel_forever(supervisor.shared().clone()));
    background.spawn(watch_holds(supervisor.shared().clone()));
    background.spawn(dial_hubs(supervisor.shared().clone()));
    let [admin, grpc] = [listeners.admin, listeners.grpc].map(|address| address.map(tracing::field::display));
    tracing::info!(listen = %listeners.public, admin, grpc, %catalog, open_files, "legation {} is serving", env!("CARGO_PKG_VERSION"));

    let drain = loop {
        supervisor.step(Duration::MAX);
        if hangup.take() {
            supervisor.reload();
        }
        if interrupt.take() {
            break Duration::ZERO;
        }
        let server = &supervisor.shared().snapshot().setup.config.server;
        if terminate.take() {
            break server.drain_secs.duration();
        }
        if quit.take() {
            match sockets.hand_over(&upgrade_socket(&supervisor)) {
                Ok(()) => break server.upgrade_drain_secs.duration(),
                Err(error) => tracing::error!(error, "the upgrade failed, and this process keeps serving"),
            }
        }
    };
    tracing::info!(drain_secs = drain.as_secs(), "stopping");
    supervisor.begin_drain();
    server.stop_accepting();
    wait_until_idle(&mut supervisor, drain, &interrupt, &terminate);
    supervisor.end_open_calls();
    wait_until_idle(&mut supervisor, CLOSE_TIMEOUT, &interrupt, &terminate);
    if let records @ 1.. = supervisor.shared().store.unwritten() {
        tracing::error!(records, "records that the store did not take are lost");
    }
    background.block_on(write_what_is_left(supervisor.shared()));
    tracing::info!("stopped");
    background.shutdown_background();
    Ok(())
}

async fn write_what_is_left(shared: &SharedState) {
    let (traces, activity) = (export_traces(shared), shared.store.flush_activity(true));
    let (_, written) = tokio::join!(timeout(CLOSE_TIMEOUT, traces), timeout(LAST_WRITE_TIMEOUT, activity));
    if !matches!(written, Ok(Ok(()))) {
        tracing::warn!("the state does not take writes, so the last of the history and the usage may be lost");
    }
}

/// Keeps supervising meanwhile: a token revoked during a drain still ends its streams.
fn wait_until_idle(supervisor: &mut Supervisor, timeout: Duration, interrupt: &WakeFlag, terminate: &WakeFlag) {
    let mut deadline = Instant::now() + timeout;
    while Instant::now() < deadline && !interrupt.take() {
        supervisor.step(IDLE_CHECK_INTERVAL);
        if terminate.take() {
            deadline =
                deadline.min(Instant::now() + supervisor.shared().snapshot().setup.config.server.drain_secs.duration());
        }
        if supervisor.shared().is_idle() {
            return;
        }
    }
}

fn flag_for(kind: SignalKind, runtime: &Runtime) -> io::Result<WakeFlag> {
    let _context = runtime.enter();
    let (mut signals, flag) = (signal(kind)?, WakeFlag::new());
    let setter = flag.clone();
    runtime.spawn(async move {
        while signals.recv().await.is_some() {
            setter.set();
        }
    });
    Ok(flag)
}
