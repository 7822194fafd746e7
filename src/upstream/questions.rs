//! Lets each question of a copilot-bridge task be answered once.
//!
//! A second answer would find the task no longer waiting, and resume it with every permission
//! granted. Asking the bridge first is not enough: two answers can both be told that it waits.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Far longer than the bridge takes to act on an answer.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct Questions {
    hasher: RandomState,
    given: Mutex<HashMap<Question, Given>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Question(u64);

struct Given {
    at: Instant,
    /// When the bridge replied to the answer.
    taken_at: Option<Instant>,
}

impl Questions {
    /// `status` is what the bridge said of the task when it was asked, at `asked_at`.
    pub fn claim(&self, task_id: &str, status: &[u8], asked_at: Instant) -> Option<Question> {
        let question = Question(self.hasher.hash_one((task_id, status)));
        let mut given = self.given();
        given.retain(|_, given| given.at.elapsed() < MEMORY);
        // The same words after the last answer was taken are a new question.
        let is_open = given.get(&question).is_none_or(|last| last.taken_at.is_some_and(|taken_at| taken_at < asked_at));
        (is_open && given.len() < MAX_REMEMBERED && asked_at.elapsed() < MEMORY).then(|| {
            given.insert(question, Given { at: Instant::now(), taken_at: None });
            question
        })
    }

    pub fn note_taken(&self, question: Question) {
        if let Some(given) = self.given().get_mut(&question) {
            given.taken_at = Some(Instant::now());
        }
    }

    fn given(&self) -> MutexGuard<'_, HashMap<Question, Given>> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
