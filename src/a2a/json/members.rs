//! An object's members, in a list that is used again.
//!
//! A call parses a dozen objects and drops them at once. The allocator would give each a block that
//! has long left the CPU's caches, and fetching that costs more than the parsing.

use std::borrow::Cow;
use std::cell::Cell;
use std::iter::once_with;
use std::mem::{ManuallyDrop, take};
use std::ops::Deref;

use super::Json;
use super::key::{Fingerprint, Outline, same_key};

/// Enough for a usual reply. The objects of a large one get lists of their own size.
const MAX_SPARE_LISTS: usize = 32;
const MAX_SPARE_CAPACITY: usize = 8;

thread_local! {
    static SPARE: Spare = const { Spare { lists: [const { Cell::new(Vec::new()) }; _], count: Cell::new(0) } };
}

/// A stack of empty lists. A `Vec` of them would have to be ready to grow, which slows each use.
struct Spare {
    lists: [Cell<Vec<Member<'static>>>; MAX_SPARE_LISTS],
    count: Cell<usize>,
}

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
        let list = SPARE.with(|Spare { lists, count }| {
            let Some(top) = count.get().checked_sub(1) else { return Vec::with_capacity(4) };
            count.set(top);
            lists[top].take()
        });
        Self { list, outlines: 0 }
    }

    /// Of a key in camelCase, under any spelling.
    #[inline(always)]
    pub fn position(&self, key: &str) -> Option<usize> {
        let outline = Outline::of(key.as_bytes());
        if self.outlines & outline.bit() == 0 {
            return None;
        }
        // Compared here, where the key is a constant.
        let (position, likely) = self.iter().enumerate().find(|(_, it)| it.fingerprint.outline() == outline)?;
        if likely.key == key { Some(position) } else { self.search(outline, key) }
    }

    #[cold]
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
    pub fn push(&mut self, member: Member<'a>) -> &mut Member<'a> {
        self.outlines |= member.fingerprint.outline().bit();
        self.list.push_mut(member)
    }

    /// The same for a member whose value is null for now. This builds it in its place, where `push` has to copy it.
    #[inline(always)]
    pub fn push_key(&mut self, fingerprint: Fingerprint, key: &'a str) -> &mut Member<'a> {
        let position = self.list.len();
        self.outlines |= fingerprint.outline().bit();
        self.list.extend(once_with(|| Member { fingerprint, key: key.into(), value: Json::NULL }));
        &mut self.list[position]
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
        if !(4..=MAX_SPARE_CAPACITY).contains(&self.list.capacity()) {
            return;
        }
        // Most own nothing, and a call to their destructor would cost more than their parsing.
        for member in &mut self.list {
            if !matches!(member, Member { key: Cow::Borrowed(_), value: Json::Leaf(Cow::Borrowed(_)), .. }) {
                (member.key, member.value) = ("".into(), Json::NULL);
            }
        }
        _ = SPARE.try_with(|Spare { lists, count }| {
            if let Some(slot) = lists.get(count.get()) {
                count.set(count.get() + 1);
                // None owns anything now. Collecting into the same type keeps the allocation, and sheds the lifetime.
                slot.set(take(&mut self.list).into_iter().map(ManuallyDrop::new).filter_map(|_| None).collect());
            }
        });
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_list_is_used_again_and_starts_empty() {
        let mut members = Members::spare();
        for key in ["a", "b", "c", "d", "e"] {
            members.push_key(Fingerprint::of(key), key).value = Json::string(key);
        }
        let (address, capacity) = (members.list.as_ptr().addr(), members.list.capacity());
        drop(members);
        let next = Members::spare();
        assert_eq!((next.list.as_ptr().addr(), next.list.capacity()), (address, capacity));
        assert!(next.is_empty() && next.position("a").is_none());
    }
}
