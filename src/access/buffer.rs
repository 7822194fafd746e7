//! Bodies held in memory, counted against one budget for the whole process.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A reply stands for work that is done, so one this small is kept even past the budget.
const SMALL_REPLY_BYTES: usize = 64 << 10;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Buffer {
    bytes: Vec<u8>,
    charged: usize,
    limit: usize,
    budget: usize,
    never_refused: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overflow {
    #[error("it is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the proxy holds as many bodies as `max_buffered_bytes` allows")]
    OverBudget,
}

impl Buffer {
    pub fn for_request(limit: usize, budget: usize) -> Self {
        Self { bytes: Vec::new(), charged: 0, limit, budget, never_refused: 0 }
    }

    pub fn for_reply(limit: usize, budget: usize) -> Self {
        Self { bytes: Vec::new(), charged: 0, limit, budget, never_refused: SMALL_REPLY_BYTES }
    }

    pub fn allow(&self, length: usize) -> Result<(), Overflow> {
        if length > self.limit { Err(Overflow::TooLarge(self.limit)) } else { Ok(()) }
    }

    /// Refuses a declared length that cannot fit. Nothing is set aside: declaring costs nothing.
    pub fn expect(&mut self, length: usize) -> Result<(), Overflow> {
        self.allow(length)?;
        self.limit = length;
        Ok(())
    }

    pub fn extend(&mut self, chunk: &[u8]) -> Result<(), Overflow> {
        let needed = self.bytes.len() + chunk.len();
        self.allow(needed)?;
        if needed > self.charged {
            let capacity = needed.max(self.charged * 2).min(self.limit);
            let more = capacity - self.charged;
            let fits = |held| (held + more <= self.budget || needed <= self.never_refused).then_some(held + more);
            HELD_BYTES.fetch_update(Relaxed, Relaxed, fits).map_err(|_| Overflow::OverBudget)?;
            self.charged = capacity;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// An empty buffer with the same limits.
    #[must_use]
    pub fn twin(&self) -> Self {
        Self { bytes: Vec::new(), charged: 0, ..*self }
    }

    /// Freezes what it holds, and starts again.
    pub fn take(&mut self) -> Bytes {
        let fresh = self.twin();
        std::mem::replace(self, fresh).freeze()
    }

    /// The bytes stay counted until their last clone is dropped.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl std::io::Write for Buffer {
    fn write(&mut self, chunk: &[u8]) -> std::io::Result<usize> {
        self.extend(chunk).map(|()| chunk.len()).map_err(std::io::Error::other)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.charged, Relaxed);
    }
}
