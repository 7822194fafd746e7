//! An object whose keys are found under any spelling, and the edits that codecs make to one.

use std::borrow::Cow;

use super::Json;
use super::key::Fingerprint;
use super::members::{Member, Members};
use crate::a2a::ProtocolError;

/// Keys are asked for in camelCase. Null counts as absent, as in ProtoJSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object<'a> {
    pub(super) members: Members<'a>,
}

impl<'a> Object<'a> {
    /// The key as it was spelled, and its value.
    #[inline(always)]
    pub fn entry(&self, key: &str) -> Option<(&str, &Json<'a>)> {
        let Member { key, value, .. } = &self.members[self.members.position(key)?];
        (!value.is_null()).then_some((key, value))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Json<'a>)> {
        self.members.iter().map(|member| (&*member.key, &member.value)).filter(|(_, value)| !value.is_null())
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether the key is there, even as null.
    #[inline(always)]
    pub fn has(&self, key: &str) -> bool {
        self.members.position(key).is_some()
    }

    #[inline(always)]
    pub fn get(&self, key: &str) -> Option<&Json<'a>> {
        self.entry(key).map(|(_, value)| value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json<'a>> {
        let position = self.members.position(key)?;
        Some(&mut self.members.at(position).value).filter(|value| !value.is_null())
    }

    #[inline]
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    #[inline]
    pub fn object(&self, key: &str) -> Option<&Self> {
        self.get(key)?.as_object()
    }

    #[inline]
    pub fn object_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.get_mut(key)?.as_object_mut()
    }

    #[inline]
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.leaf()?.parse().ok()
    }

    #[inline]
    pub fn take(&mut self, key: &str) -> Option<Json<'a>> {
        let position = self.members.position(key)?;
        Some(self.members.remove(position)).filter(|value| !value.is_null())
    }

    /// For a free-form object: only this very spelling, and null is a value.
    pub fn take_exact(&mut self, key: &str) -> Option<Json<'a>> {
        let position = self.members.iter().position(|member| member.key == key)?;
        Some(self.members.remove(position))
    }

    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>, ProtocolError> {
        let flag = self.flag(key);
        self.take(key).map(|_| flag.ok_or_else(|| must_be(key, "true or false"))).transpose()
    }

    /// Replaces the key under whichever spelling it had.
    pub fn set(&mut self, key: &'static str, value: Json<'a>) {
        let member = Member { fingerprint: Fingerprint::of(key), key: key.into(), value };
        match self.members.position(key) {
            Some(position) => *self.members.at(position) = member,
            None => _ = self.members.push(member),
        }
    }

    /// Sets the key only if it is absent.
    pub fn supply(&mut self, key: &'static str, value: impl FnOnce() -> Json<'a>) {
        if self.get(key).is_none() {
            self.set(key, value());
        }
    }

    pub fn rename(&mut self, from: &str, to: &'static str) {
        if let Some(value) = self.take(from) {
            self.set(to, value);
        }
    }

    /// Spells the key in camelCase.
    pub fn respell(&mut self, key: &'static str) {
        if let Some(position) = self.members.position(key) {
            self.members.at(position).key = key.into();
        }
    }

    pub fn drop_blank(&mut self, key: &str) {
        if self.get(key).and_then(Json::leaf) == Some(r#""""#) {
            self.take(key);
        }
    }

    /// Replaces the value, unless `change` does not know it.
    pub fn map(&mut self, key: &str, change: impl FnOnce(&Json<'a>) -> Option<Json<'a>>) {
        if let Some(value) = self.get_mut(key)
            && let Some(changed) = change(value)
        {
            *value = changed;
        }
    }

    /// Edits the object at `key`, if there is one.
    pub fn edit(
        &mut self,
        key: &str,
        edit: impl FnOnce(&mut Self) -> Result<(), ProtocolError>,
    ) -> Result<(), ProtocolError> {
        self.get_mut(key).map_or(Ok(()), |value| edit(value.as_object_mut().ok_or_else(|| must_be(key, "an object"))?))
    }

    pub fn edit_each(
        &mut self,
        key: &str,
        mut edit: impl FnMut(&mut Self) -> Result<(), ProtocolError>,
    ) -> Result<(), ProtocolError> {
        let wrong = || must_be(key, "a list of objects");
        match self.get_mut(key) {
            Some(Json::Array(items)) => {
                items.iter_mut().try_for_each(|item| edit(item.as_object_mut().ok_or_else(wrong)?))
            }
            Some(_) => Err(wrong()),
            None => Ok(()),
        }
    }

    /// Takes in the members of an object that is being flattened into this one.
    pub fn absorb(&mut self, mut inner: Self) -> Result<(), ProtocolError> {
        for member in inner.members.drain().filter(|member| !member.value.is_null()) {
            self.members.retain(|own| {
                own.fingerprint != member.fingerprint || !(own.value.is_null() || own.value == member.value)
            });
            if self.members.contains(member.fingerprint) {
                return Err(ProtocolError::invalid_params(format!(
                    "`{:.64}` is given twice, with different values",
                    member.key
                )));
            }
            self.members.push(member);
        }
        Ok(())
    }

    /// Sets each member of `newer`.
    pub fn overlay(&mut self, mut newer: Self) {
        self.members.retain(|own| !newer.members.contains(own.fingerprint));
        newer.members.drain().for_each(|member| _ = self.members.push(member));
    }

    pub fn into_owned(mut self) -> Object<'static> {
        let own = |Member { fingerprint, key, value }| Member {
            fingerprint,
            key: Cow::into_owned(key).into(),
            value: value.into_owned(),
        };
        Object { members: self.members.drain().map(own).collect() }
    }
}

impl<'a, const N: usize> From<[(&'static str, Json<'a>); N]> for Object<'a> {
    fn from(members: [(&'static str, Json<'a>); N]) -> Self {
        let member = |(key, value)| Member { fingerprint: Fingerprint::of(key), key: key.into(), value };
        Self { members: members.into_iter().map(member).collect() }
    }
}

#[cold]
pub(super) fn must_be(key: &str, what: &str) -> ProtocolError {
    ProtocolError::invalid_params(format!("`{key}` must be {what}"))
}
