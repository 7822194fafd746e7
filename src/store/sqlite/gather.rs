//! Chooses the writes that share a transaction.
//!
//! A commit costs as much as several records. So while writes follow each other closely, the writer waits a moment for
//! those that are on their way.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const MAX_BATCH: usize = 1024;
const STEP: Duration = Duration::from_micros(300);
const MAX_STEPS: usize = 6;
/// How long it goes without waiting after a wait in vain. A lone caller's next write comes only after its reply.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Gatherer {
    last_commit: Instant,
    paused_until: Instant,
}

impl Gatherer {
    pub fn new(now: Instant) -> Self {
        Self { last_commit: now, paused_until: now }
    }

    pub fn note_commit(&mut self, now: Instant) {
        self.last_commit = now;
    }

    /// `first` and those that join it.
    pub fn gather<T>(&mut self, first: T, queue: &Receiver<T>, now: Instant, mut wait: impl FnMut(Duration)) -> Vec<T> {
        let mut batch: Vec<_> = [first].into_iter().chain(queue.try_iter().take(MAX_BATCH)).collect();
        let (is_busy, is_alone) = (now < self.last_commit + STEP, now < self.paused_until && batch.len() == 1);
        if !is_busy || is_alone {
            return batch;
        }
        for _ in 0..MAX_STEPS {
            let before = batch.len();
            wait(STEP);
            batch.extend(queue.try_iter().take(MAX_BATCH.saturating_sub(before)));
            if batch.len() == before {
                break;
            }
        }
        self.paused_until = if batch.len() == 1 { now + PAUSE } else { now };
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    /// The waits and the writes of 1,000 commits that follow each other after `gap`. The other callers write during a wait.
    fn commits(gap: Duration, other_callers: usize) -> (usize, usize) {
        let ((sender, queue), mut now) = (channel(), Instant::now());
        let (mut gatherer, mut waits, mut writes) = (Gatherer::new(now), 0, 0);
        for _ in 0..1000 {
            let mut others = 0..other_callers;
            now += gap;
            let wait = |_| {
                waits += 1;
                others.by_ref().for_each(|_| sender.send(()).unwrap());
            };
            writes += gatherer.gather((), &queue, now, wait).len();
            gatherer.note_commit(now);
        }
        (waits, writes)
    }

    #[test]
    fn the_writer_waits_for_many_callers_and_hardly_ever_holds_up_a_lone_one() {
        let short = Duration::from_micros(100);
        assert_eq!(commits(short, 63), (2000, 64_000));
        assert_eq!(commits(short, 0), (5, 1000));
        assert_eq!(commits(STEP, 63), (0, 1000));
    }
}
