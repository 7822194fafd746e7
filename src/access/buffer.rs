//! A body that is being read into memory, within a size limit and its account's share.

use bytes::Bytes;

use super::{Memory, Overflow};

/// Never refused, so that a caller who holds its whole share can still cancel.
pub const SMALL_REQUEST_BYTES: usize = 4 << 10;
/// Never refused, since a reply stands for work that is done.
const SMALL_REPLY_BYTES: usize = 64 << 10;

pub struct Buffer {
    bytes: Vec<u8>,
    memory: Memory,
    limit: usize,
    never_refused: usize,
    /// Whether the limit is the body's own length.
    is_declared: bool,
}

impl Buffer {
    pub fn for_request(limit: usize, memory: Memory) -> Self {
        Self { bytes: Vec::new(), memory, limit, never_refused: SMALL_REQUEST_BYTES, is_declared: false }
    }

    pub fn for_reply(limit: usize, memory: Memory) -> Self {
        Self { never_refused: SMALL_REPLY_BYTES, ..Self::for_request(limit, memory) }
    }

    /// For a reply to the proxy's own request, which callers' bodies must not crowd out.
    pub fn uncounted(limit: usize) -> Self {
        Self::for_reply(limit, Memory::default())
    }

    pub fn allow(&self, length: usize) -> Result<(), Overflow> {
        if length > self.limit { Err(Overflow::TooLarge(self.limit)) } else { Ok(()) }
    }

    /// Refuses a declared length that cannot fit. Nothing is set aside: declaring costs nothing.
    pub fn expect(&mut self, length: usize) -> Result<(), Overflow> {
        self.allow(length)?;
        (self.limit, self.is_declared) = (length, true);
        Ok(())
    }

    /// Most bodies come as one small chunk of their declared length, which then needs no copy.
    pub fn take_if_whole(&mut self, chunk: &mut Bytes) -> Option<Bytes> {
        let is_whole = self.is_declared && self.bytes.is_empty() && chunk.len() == self.limit;
        (is_whole && chunk.len() <= SMALL_REQUEST_BYTES).then(|| {
            self.memory.force(chunk.len());
            std::mem::take(&mut self.memory).attach(std::mem::take(chunk))
        })
    }

    pub fn extend(&mut self, chunk: &[u8]) -> Result<(), Overflow> {
        let needed = self.bytes.len() + chunk.len();
        self.allow(needed)?;
        if needed > self.memory.bytes() {
            // Counted down from the limit, so that the last step is not a small one that copies it all again.
            // Steps are larger toward a declared length: each one is a copy, and leaves a hole.
            let (mut capacity, growth) = (self.limit, if self.is_declared { 16 } else { 2 });
            while capacity / growth >= needed {
                capacity /= growth;
            }
            if capacity > self.never_refused
                && let Err(overflow) = self.memory.grow(capacity - self.memory.bytes())
            {
                capacity = Some(self.never_refused).filter(|small| needed <= *small).ok_or(overflow)?;
            }
            self.memory.force(capacity - self.memory.bytes());
            self.bytes.try_reserve_exact(capacity - self.bytes.len()).map_err(|_| Overflow::OverBudget)?;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// An empty buffer with the same limits.
    #[must_use]
    pub fn twin(&self) -> Self {
        Self { bytes: Vec::new(), memory: self.memory.twin(), ..*self }
    }

    /// Freezes what it holds, and starts again.
    pub fn take(&mut self) -> Bytes {
        let fresh = self.twin();
        std::mem::replace(self, fresh).freeze()
    }

    /// The bytes stay counted until their last clone is dropped.
    pub fn freeze(self) -> Bytes {
        self.memory.attach(self.bytes)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_body_is_charged_in_proportion_to_what_has_arrived() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let (length, is_declared) = (random.usize(1..1 << 20), random.bool());
            let mut buffer = Buffer::for_request(1 << 20, Memory::default());
            if is_declared {
                buffer.expect(length).unwrap();
            }
            while let left @ 1.. = length - buffer.bytes.len() {
                buffer.extend(&vec![0; left.min(1 << random.u8(..17))]).unwrap();
                let received = buffer.bytes.len();
                assert!((received..received * if is_declared { 16 } else { 2 }).contains(&buffer.memory.bytes()));
            }
        }
    }
}
