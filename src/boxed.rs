//! Keeps a branch out of the way of the calls that do not take it.
//!
//! Only what a plain call over HTTP/1.1 needs is left inline. The other branches cost far more than their allocation.

use futures_util::future::BoxFuture;

/// Starts a future on the heap. With `Box::pin` its state would stay out of the caller's, but it would still be
/// built in the caller's stack frame and compiled into the caller's code, which every call has to fetch.
#[cold]
#[inline(never)]
pub fn boxed<'a, F: Future + Send + 'a>(start: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    Box::pin(start())
}
