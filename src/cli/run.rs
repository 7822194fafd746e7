//! `legation run`: start, supervise, and drain on a signal.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use super::Errors;
use crate::config::{self, Inputs};
use crate::egress::Connector;
use crate::runtime::{Doorbell, Supervisor};
use crate::server::{Server, Sockets};
use crate::store;
use crate::telemetry::log;

/// How long calls that are ended at shutdown get to tell their callers.
const FAREWELL: Duration = Duration::from_millis(500);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub fn run(path: PathBuf) -> Result<(), Errors> {
    let background = Builder::new_multi_thread().worker_threads(1).thread_name("discovery").enable_all().build()?;
    let hangup = doorbell_for(SignalKind::hangup(), &background)?;
    let terminate = doorbell_for(SignalKind::terminate(), &background)?;
    let interrupt = doorbell_for(SignalKind::interrupt(), &background)?;

    let mut inputs = Inputs::default();
    let config = config::load(&path, None, &mut inputs)?;
    let (listeners, catalog) = (config.listeners.clone(), config.public_url.catalog());
    let sockets = Sockets::bind(&listeners)?;
    let connector = Connector::new()?;
    let _log = log::start();
    store::verify(&config.state)?;
    let store = store::open(&config.state)?;
    // The usual soft limit of 1,024 would allow only 500 streams.
    let open_files = rlimit::increase_nofile_limit(u64::MAX).ok();
    let mut supervisor = Supervisor::start(path, config, inputs, connector, store, background.handle().clone());
    let server = Server::start(sockets, supervisor.live())?;
    let [admin, grpc] = [listeners.admin, listeners.grpc].map(|address| address.map(tracing::field::display));
    tracing::info!(listen = %listeners.public, admin, grpc, %catalog, open_files, "legation {} is serving", env!("CARGO_PKG_VERSION"));

    let drain = loop {
        supervisor.step(Duration::MAX);
        if hangup.answer() {
            supervisor.reload();
        }
        if interrupt.answer() {
            break Duration::ZERO;
        }
        if terminate.answer() {
            break supervisor.live().snapshot().setup.config.server.drain_secs.duration();
        }
    };
    tracing::info!(drain_secs = drain.as_secs(), "stopping");
    supervisor.begin_drain();
    server.stop_accepting();
    wait_until_idle(&mut supervisor, drain, &interrupt);
    supervisor.end_open_calls();
    wait_until_idle(&mut supervisor, FAREWELL, &interrupt);
    tracing::info!("stopped");
    background.shutdown_background();
    Ok(())
}

/// Keeps supervising meanwhile: a token revoked during a drain still ends its streams.
fn wait_until_idle(supervisor: &mut Supervisor, patience: Duration, interrupt: &Doorbell) {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline && !interrupt.answer() {
        supervisor.step(IDLE_CHECK_INTERVAL);
        if supervisor.live().is_idle() {
            return;
        }
    }
}

fn doorbell_for(kind: SignalKind, runtime: &Runtime) -> io::Result<Doorbell> {
    let _context = runtime.enter();
    let (mut signals, doorbell) = (signal(kind)?, Doorbell::new());
    let bell = doorbell.clone();
    runtime.spawn(async move {
        while signals.recv().await.is_some() {
            bell.ring();
        }
    });
    Ok(doorbell)
}
