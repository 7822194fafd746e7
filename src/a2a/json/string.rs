//! Finds the end of a JSON string, many bytes at a time. `start` is just past the opening quote.

use wide::u8x16;

const LANES: usize = 16;
/// Fewer, longer steps keep the branch that asks for escapes predictable.
const BLOCK_BYTES: usize = 64;
const MAX_SHORT_BYTES: usize = 256;

/// The quick way for a key, an id or a sentence: the position past the string, if it is short and has no escape.
#[inline(always)]
pub fn plain_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while at < start + MAX_SHORT_BYTES {
        let lanes = bytes.get(at..)?.first_chunk()?;
        let length = stops_in(lanes).trailing_zeros() as usize;
        if let Some(stop) = lanes.get(length) {
            return (*stop == b'"').then_some(at + length + 1);
        }
        at += LANES;
    }
    None
}

/// Only for the inside of a valid string, where every stop is an escape. Most is too short for a call to `memchr` to pay.
#[inline]
pub fn has_escape(text: &[u8]) -> bool {
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().chain([last]).any(|lanes| stops_in(lanes) != 0),
        None => text.contains(&b'\\'),
    }
}

/// The position past the string and whether it holds an escape, or else the position of its fault.
#[inline(never)]
pub fn end(bytes: &[u8], start: usize) -> Result<(usize, bool), usize> {
    // A stop before `resume` is part of an escape.
    let (mut block, mut resume) = (start, start);
    while block < bytes.len() {
        let mut stops = stops_in_block(&bytes[block..]);
        while stops != 0 {
            let at = block + stops.trailing_zeros() as usize;
            stops &= stops - 1;
            if at < resume {
                continue;
            }
            resume = match bytes[at..] {
                [b'\\', letter, ..] if IS_SHORT_ESCAPE[usize::from(letter)] => at + 2,
                [b'"', ..] => return Ok((at + 1, resume != start)),
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => at + 6,
                _ => return Err(at),
            };
        }
        block += BLOCK_BYTES;
    }
    Err(bytes.len())
}

#[inline(always)]
fn stops_in_block(bytes: &[u8]) -> u64 {
    let mut padded;
    let block = if let Some(block) = bytes.first_chunk::<BLOCK_BYTES>() {
        block
    } else {
        padded = [b' '; BLOCK_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        &padded
    };
    block.as_chunks().0.iter().rfold(0, |stops, lanes| stops << LANES | u64::from(stops_in(lanes)))
}

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn stops_in(bytes: &[u8; LANES]) -> u32 {
    let lanes = u8x16::from(*bytes);
    let is_control = lanes.min(u8x16::splat(0x1f)).simd_eq(lanes);
    (is_control | lanes.simd_eq(u8x16::splat(b'"')) | lanes.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

/// A table, since a `match` would compile to a jump that text makes hard to predict.
static IS_SHORT_ESCAPE: [bool; 256] = {
    let (mut table, mut letters) = ([false; 256], br#""\/bfnrt"#.as_slice());
    while let [letter, rest @ ..] = letters {
        (table[*letter as usize], letters) = (true, rest);
    }
    table
};
