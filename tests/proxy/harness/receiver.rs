//! A caller's webhook.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use tokio::net::TcpListener;

use super::{Seen, eventually};

#[derive(Clone, Default)]
pub struct Receiver {
    pub url: String,
    taken: Arc<Mutex<Vec<Seen>>>,
    refused: Arc<Mutex<usize>>,
    is_down: Arc<AtomicBool>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Self { url: format!("http://{}/hook?key=1", listener.local_addr().unwrap()), ..Self::default() };
        let own = receiver.clone();
        let receive = async move |request: Request| {
            let seen = Seen::read(request).await;
            if own.is_down.load(Relaxed) {
                *own.refused.lock().unwrap() += 1;
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            own.taken.lock().unwrap().push(seen);
            StatusCode::NO_CONTENT
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(receive)).into_future());
        receiver
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    pub fn taken(&self) -> Vec<Seen> {
        self.taken.lock().unwrap().clone()
    }

    pub async fn until(&self, count: usize) -> Vec<Seen> {
        eventually(&format!("{count} notifications arrive"), async || self.taken().len() >= count).await;
        self.taken()
    }

    pub async fn until_refused(&self, count: usize) {
        eventually(&format!("{count} notifications are refused"), async || *self.refused.lock().unwrap() >= count)
            .await;
    }
}
