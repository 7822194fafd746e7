//! Moves long computations off the request threads, where they would hold up other callers.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

use crate::boxed::boxed;

/// About 2 ms of translation. Below it, changing threads costs more than it spares.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// First come, first served.
static WORKERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).max(2)));

/// Runs a job that works through this many bytes.
pub async fn offload<T: Send + 'static>(bytes: usize, job: impl FnOnce() -> T + Send + 'static) -> T {
    if is_small(bytes) { job() } else { boxed(|| on_worker(job)).await }
}

pub fn is_small(bytes: usize) -> bool {
    bytes <= MAX_INLINE_BYTES
}

pub async fn on_worker<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = WORKERS.acquire().await;
    let counted = move || {
        let _permit = permit;
        job()
    };
    match tokio::task::spawn_blocking(counted).await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::thread::current;

    use super::*;

    #[tokio::test]
    async fn only_large_work_leaves_its_thread() {
        assert_eq!(offload(MAX_INLINE_BYTES, || current().id()).await, current().id());
        assert_ne!(offload(MAX_INLINE_BYTES + 1, || current().id()).await, current().id());
    }
}
