//! Runs Pingora on the sockets.

use std::num::NonZero;
use std::sync::Arc;
use std::{io, thread};

use async_trait::async_trait;
use pingora_core::listeners::{L4BufferSettings, ListenerConfig};
use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{ListenFds, RunArgs, ShutdownSignal, ShutdownSignalWatch, ShutdownWatch};
use pingora_core::services::{Service, listening};
use tokio::sync::Notify;

use super::connection::App;
use super::requests::{Listener, ListenerKind};
use super::sockets::{Socket, Sockets};
use crate::egress::Descriptor;
use crate::runtime::SharedState;

/// For the state, the config, the log and the listeners. Connections never take these.
const RESERVED_DESCRIPTORS: usize = 56;
const DESCRIPTORS_PER_THREAD: usize = 4;

pub struct Server {
    stop: Arc<Notify>,
}

impl Server {
    pub fn start(sockets: &Sockets, shared: &Arc<SharedState>) -> io::Result<Self> {
        let conf = ServerConf {
            // A connection stays on one thread, which measures cheaper than work stealing.
            work_stealing: false,
            // Pingora sleeps this out even when idle, so the caller decides when to exit.
            grace_period_seconds: Some(u32::MAX.into()),
            // Its own timers have a thread that wakes a hundred times a second. So it uses Tokio's.
            fast_timeout_to_tokio_threshold_seconds: Some(0),
            ..ServerConf::default()
        };
        let mut server = pingora_core::server::Server::new_with_opt_and_conf(None, conf);
        server.bootstrap();
        let threads = shared.snapshot().setup.config.listeners.threads;
        let threads = threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
        let open_files = rlimit::Resource::NOFILE.get_soft()?.min(u32::MAX.into()) as usize;
        let reserved = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_THREAD * threads * sockets.0.len();
        Descriptor::set_limit(open_files.saturating_sub(reserved).max(open_files / 4));
        for socket in &sockets.0 {
            server.add_service(Bound::new(
                *socket,
                if socket.kind == ListenerKind::Admin { 1 } else { threads },
                shared,
            ));
        }
        let stop = Arc::new(Notify::new());
        let signal = Stop(stop.clone());
        thread::Builder::new()
            .name("pingora".into())
            .spawn(|| server.run(RunArgs { shutdown_signal: Box::new(signal) }))?;
        Ok(Self { stop })
    }

    /// Closes the listeners and idle connections. Requests under way go on.
    pub fn stop_accepting(&self) {
        self.stop.notify_one();
    }
}

struct Stop(Arc<Notify>);

#[async_trait]
impl ShutdownSignalWatch for Stop {
    async fn recv(&self) -> ShutdownSignal {
        self.0.notified().await;
        ShutdownSignal::GracefulTerminate
    }
}

/// A listening service that is handed its socket the way an upgraded process would be.
struct Bound {
    socket: Socket,
    service: listening::Service<App>,
}

impl Bound {
    fn new(socket: Socket, threads: usize, shared: &Arc<SharedState>) -> Self {
        let kind = socket.kind;
        let listener = Arc::new(Listener::new(kind, shared.clone()));
        let mut service = listening::Service::new(format!("{kind:?}").to_lowercase(), App(listener.clone()));
        service.set_connection_filter(listener);
        // The default buffers would cost every idle stream 65 KiB.
        service.add_listener(ListenerConfig::tcp(socket.address.to_string()).l4_buffer(L4BufferSettings::unbuffered()));
        service.threads = Some(threads);
        Self { socket, service }
    }
}

#[async_trait]
impl Service for Bound {
    async fn start_service(&mut self, fds: Option<ListenFds>, shutdown: ShutdownWatch, listeners_per_fd: usize) {
        fds.iter().for_each(|fds| fds.lock().add(self.socket.address.to_string(), self.socket.descriptor));
        self.service.start_service(fds, shutdown, listeners_per_fd).await;
    }

    fn name(&self) -> &str {
        self.service.name()
    }

    fn threads(&self) -> Option<usize> {
        self.service.threads
    }
}
