//! One span for each call, in the W3C trace of its caller.

use std::sync::Arc;

use http::HeaderMap;

const SAMPLED: u8 = 1;
/// Says that the trace id is random, and so goes with it. Trace Context has other flags cleared.
const RANDOM: u8 = 2;

pub struct Span {
    pub(super) trace_id: u128,
    pub(super) id: u64,
    pub(super) parent: Option<u64>,
    pub(super) flags: u8,
    pub task_id: Option<Arc<str>>,
    /// In a way that the response's status may not show.
    pub has_failed: bool,
}

impl Span {
    /// A caller that has a trace has also decided whether it is sampled.
    pub fn begin(headers: &HeaderMap, sample_percent: u64) -> Self {
        // Of two, neither can be taken for the parent.
        let mut values = headers.get_all("traceparent").iter();
        let traceparent = values.next().filter(|_| values.next().is_none()).and_then(|value| value.to_str().ok());
        let fresh = || (fastrand::u128(1..), None, if fastrand::u64(..100) < sample_percent { SAMPLED } else { 0 });
        let (trace_id, parent, flags) = traceparent.and_then(read_traceparent).unwrap_or_else(fresh);
        Self { trace_id, id: fastrand::u64(1..), parent, flags, task_id: None, has_failed: false }
    }

    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// Makes the agent's spans children of this one.
    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id, self.id, self.flags)
    }
}

fn read_traceparent(header: &str) -> Option<(u128, Option<u64>, u8)> {
    let mut fields = header.split('-');
    let mut number = |digits| {
        let is_hex =
            |field: &&str| field.len() == digits && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace_id, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    // A later version may have more fields.
    let is_valid = version != 0xff && (version > 0 || fields.next().is_none()) && trace_id != 0 && parent != 0;
    is_valid.then_some((trace_id, Some(parent as u64), flags as u8 & (SAMPLED | RANDOM)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_is_read_back_and_a_damaged_one_is_not() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let span = Span {
                trace_id: random.u128(1..),
                id: random.u64(1..),
                parent: None,
                flags: random.u8(..4),
                has_failed: false,
                task_id: None,
            };
            let mut header = span.traceparent();
            assert_eq!(read_traceparent(&header), Some((span.trace_id, Some(span.id), span.flags)));
            let place = random.usize(..header.len());
            header.replace_range(place..=place, random.choice(["", "+", "A", "é", "--"]).unwrap());
            assert_eq!(read_traceparent(&header), None, "{header}");
        }
    }
}
