//! Timers for waits that seldom run out, and so should cost little to set.

use std::pin::Pin;
use std::time::Duration;

use futures_util::future::poll_immediate;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use crate::boxed::boxed;

/// For a wait that is begun again and again. It stays set for an earlier wait, and is moved only when it fires too soon. Setting and
/// clearing a timer for each event of a stream would cost more than parsing the event.
#[derive(Default)]
pub struct IdleTimer(Option<Pin<Box<Sleep>>>);

impl IdleTimer {
    pub async fn after(&mut self, wait: Duration) {
        let due = Instant::now() + wait;
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(due)));
        if sleep.deadline() < due {
            sleep.as_mut().await;
        }
        sleep.as_mut().reset(due);
        sleep.await;
    }
}

/// For work that seldom has to wait: only then is the clock read.
pub async fn lazy_timeout<F: Future + Send>(
    limit: impl FnOnce() -> Duration,
    mut work: Pin<&mut F>,
) -> Result<F::Output, Elapsed> {
    match poll_immediate(work.as_mut()).await {
        Some(output) => Ok(output),
        None => boxed(|| timeout(limit(), work)).await,
    }
}
