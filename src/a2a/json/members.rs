//! An object's members, in a list that is used again.
//!
//! A call parses a dozen objects and drops them at once. The allocator would give each a block that
//! has long left the CPU's caches, and fetching that costs more than the parsing.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::Json;
use super::key::Fingerprint;

/// Enough for a usual reply. The objects of a large one get lists of their own size.
const MAX_SPARE_LISTS: usize = 32;
const MAX_SPARE_CAPACITY: usize = 8;

thread_local!(static SPARE: RefCell<Vec<Vec<Member<'static>>>> = const { RefCell::new(Vec::new()) });

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member<'a> {
    pub fingerprint: Fingerprint,
    pub key: Cow<'a, str>,
    pub value: Json<'a>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Members<'a>(pub Vec<Member<'a>>);

impl Members<'_> {
    pub fn spare() -> Self {
        Self(SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(4)))
    }
}

impl Drop for Members<'_> {
    fn drop(&mut self) {
        if (4..=MAX_SPARE_CAPACITY).contains(&self.0.capacity()) {
            // Collecting into the same type keeps the allocation, and sheds the lifetime.
            let empty = std::mem::take(&mut self.0).into_iter().map_while(|_| None).collect();
            _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MAX_SPARE_LISTS {
                    spare.push(empty);
                }
            });
        }
    }
}

impl<'a> Deref for Members<'a> {
    type Target = Vec<Member<'a>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Members<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
