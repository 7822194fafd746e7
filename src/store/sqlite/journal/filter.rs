//! A Bloom filter of digests. Nearly every id that a send brings up is new, and this says so without a lookup.

/// When it is made. It is made again once its digests have doubled.
const BITS_PER_DIGEST: usize = 16;
const MIN_WORDS: usize = 1 << 10;
/// 32 MiB. Past that it only spares fewer lookups.
const MAX_WORDS: usize = 1 << 22;

/// It is filled in the order of the digests, and until then denies none of those that it has not reached.
pub struct Filter {
    words: Vec<u64>,
    /// How many more digests it takes before it is made again.
    room: usize,
    /// The first digest that it has not reached.
    pub unfilled: Option<i32>,
}

impl Filter {
    pub fn for_about(digests: usize) -> Self {
        let words = (digests * BITS_PER_DIGEST / 64).clamp(MIN_WORDS, MAX_WORDS);
        let room = 2 * digests.max(words * 64 / BITS_PER_DIGEST);
        Self { words: vec![0; words], room, unfilled: Some(i32::MIN) }
    }

    pub fn insert(&mut self, digest: i32) {
        let (word, bits) = self.place(digest);
        self.words[word] |= bits;
        self.room = self.room.saturating_sub(1);
    }

    pub fn may_have(&self, digest: i32) -> bool {
        let (word, bits) = self.place(digest);
        self.unfilled.is_some_and(|first| digest >= first) || self.words[word] & bits == bits
    }

    /// Deleted rows count too, since their bits stay.
    pub fn is_crowded(&self) -> bool {
        self.unfilled.is_none() && self.room == 0
    }

    /// A digest's bits share a word, so that it costs one access to memory.
    fn place(&self, digest: i32) -> (usize, u64) {
        let digest = u64::from(digest.cast_unsigned());
        let mixed = digest.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = [58, 52, 46, 40].into_iter().fold(0, |bits, shift| bits | 1 << (mixed >> shift & 63));
        (((digest * self.words.len() as u64) >> 32) as usize, bits)
    }
}
