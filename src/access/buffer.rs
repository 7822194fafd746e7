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
    /// Steps are larger toward a declared length: each one is a copy, and leaves a hole.
    growth: usize,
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
        Self { bytes: Vec::new(), charged: 0, limit, budget, never_refused: 0, growth: 2 }
    }

    pub fn for_reply(limit: usize, budget: usize) -> Self {
        Self { bytes: Vec::new(), charged: 0, limit, budget, never_refused: SMALL_REPLY_BYTES, growth: 2 }
    }

    pub fn allow(&self, length: usize) -> Result<(), Overflow> {
        if length > self.limit { Err(Overflow::TooLarge(self.limit)) } else { Ok(()) }
    }

    /// Refuses a declared length that cannot fit. Nothing is set aside: declaring costs nothing.
    pub fn expect(&mut self, length: usize) -> Result<(), Overflow> {
        self.allow(length)?;
        (self.limit, self.growth) = (length, 16);
        Ok(())
    }

    pub fn extend(&mut self, chunk: &[u8]) -> Result<(), Overflow> {
        let needed = self.bytes.len() + chunk.len();
        self.allow(needed)?;
        if needed > self.charged {
            // Counted down from the limit, so that the last step is not a small one that copies it all again.
            let mut capacity = self.limit;
            while capacity / self.growth >= needed {
                capacity /= self.growth;
            }
            self.charge(capacity - self.charged, needed <= self.never_refused)?;
            self.bytes.try_reserve_exact(capacity - self.bytes.len()).map_err(|_| Overflow::OverBudget)?;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Counts bytes that are held elsewhere, until this is dropped.
    pub fn charge(&mut self, more: usize, is_exempt: bool) -> Result<(), Overflow> {
        let fits = |held| (held + more <= self.budget || is_exempt).then_some(held + more);
        HELD_BYTES.fetch_update(Relaxed, Relaxed, fits).map_err(|_| Overflow::OverBudget)?;
        self.charged += more;
        Ok(())
    }

    /// Counts a reply that the proxy has written, which takes the place of the agent's.
    pub fn adopt(bytes: Vec<u8>) -> Bytes {
        if bytes.len() <= SMALL_REPLY_BYTES {
            return bytes.into();
        }
        HELD_BYTES.fetch_add(bytes.capacity(), Relaxed);
        Self { charged: bytes.capacity(), bytes, limit: 0, budget: 0, never_refused: 0, growth: 0 }.freeze()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_body_is_charged_in_proportion_to_what_has_arrived() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (length, is_declared) = (random.usize(1..1 << 20), random.bool());
            let mut buffer = Buffer::for_request(1 << 20, usize::MAX);
            if is_declared {
                buffer.expect(length).unwrap();
            }
            while let left @ 1.. = length - buffer.bytes.len() {
                buffer.extend(&vec![0; left.min(1 << random.u8(..17))]).unwrap();
                let received = buffer.bytes.len();
                assert!((received..received * if is_declared { 16 } else { 2 }).contains(&buffer.charged));
            }
        }
    }
}
