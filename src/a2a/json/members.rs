//! An object's members, in a list that is used again.
//!
//! A call parses a dozen objects and drops them at once. The allocator would give each a block that
//! has long left the CPU's caches, and fetching that costs more than the parsing.

use std::borrow::Cow;
use std::cell::RefCell;
use std::mem::take;
use std::ops::Deref;

use super::Json;
use super::key::{Fingerprint, Outline, same_key};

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

#[derive(Clone, Debug, Default)]
pub(super) struct Members<'a> {
    list: Vec<Member<'a>>,
    /// Keys share these bits, so only a clear one proves anything: that a key is absent, as most that are asked for are.
    outlines: u64,
}

impl<'a> Members<'a> {
    #[inline]
    pub fn spare() -> Self {
        Self { list: SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(4)), outlines: 0 }
    }

    /// Of a key in camelCase, under any spelling.
    #[inline(always)]
    pub fn position(&self, key: &str) -> Option<usize> {
        let outline = Outline::of(key.as_bytes());
        if self.outlines & outline.bit() == 0 { None } else { self.search(outline, key) }
    }

    #[inline(never)]
    fn search(&self, outline: Outline, key: &str) -> Option<usize> {
        self.iter().position(|member| member.fingerprint.outline() == outline && same_key(&member.key, key))
    }

    #[inline]
    pub fn contains(&self, key: Fingerprint) -> bool {
        self.outlines & key.outline().bit() != 0 && self.iter().any(|member| member.fingerprint == key)
    }

    /// Its key may be spelled anew, but has to stay the same key.
    pub fn at(&mut self, position: usize) -> &mut Member<'a> {
        &mut self.list[position]
    }

    #[inline(always)]
    pub fn push(&mut self, member: Member<'a>) {
        self.outlines |= member.fingerprint.outline().bit();
        self.list.push(member);
    }

    pub fn remove(&mut self, position: usize) -> Json<'a> {
        self.list.remove(position).value
    }

    pub fn retain(&mut self, keep: impl FnMut(&Member<'a>) -> bool) {
        self.list.retain(keep);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Member<'a>> {
        self.list.drain(..)
    }
}

impl Drop for Members<'_> {
    fn drop(&mut self) {
        let mut list = take(&mut self.list);
        if (4..=MAX_SPARE_CAPACITY).contains(&list.capacity()) {
            while let Some(member) = list.pop() {
                // Most own nothing, and a call to their destructor would cost more than their parsing.
                if let Member { key: Cow::Borrowed(_), value: Json::Leaf(Cow::Borrowed(_)), .. } = member {
                    std::mem::forget(member);
                }
            }
            // Collecting into the same type keeps the allocation, and sheds the lifetime.
            let empty = list.into_iter().map_while(|_| None).collect();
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
    type Target = [Member<'a>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl PartialEq for Members<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.list == other.list
    }
}

impl<'a> FromIterator<Member<'a>> for Members<'a> {
    fn from_iter<T: IntoIterator<Item = Member<'a>>>(members: T) -> Self {
        let list = Vec::from_iter(members);
        Self { outlines: list.iter().fold(0, |bits, it| bits | it.fingerprint.outline().bit()), list }
    }
}
