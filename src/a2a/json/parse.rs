//! Reads JSON in one pass, refusing what two parsers could read differently.
//!
//! `serde_json` can either check a value or lend its text, so doing both took it several passes
//! and a third of a call's time. A property test holds this parser to the same grammar.

use std::borrow::Cow;
use std::hint::cold_path;

use super::key::Fingerprint;
use super::{Json, Member, Members, Object, string};
use crate::a2a::{Code, ProtocolError};

/// Values that are taken apart or checked for repeated keys.
const MAX_REQUEST_VALUES: usize = 100_000;
/// A task that was streamed word by word has a part for each.
const MAX_REPLY_VALUES: usize = 500_000;
const MAX_KEYS_PER_OBJECT: usize = 1_000;
/// An agent's recursive parser may take no more.
const MAX_DEPTH: usize = 128;
/// That of `result.task.status.state`. It limits what is kept without counting it.
const MAX_IDENTIFYING_DEPTH: usize = 4;

/// The keys whose values hold more of the protocol's structure.
const STRUCTURE: &[Fingerprint] = &Fingerprint::of_all([
    "params",
    "message",
    "parts",
    "content",
    "msg",
    "configuration",
    "referenceTaskIds",
    "taskPushNotificationConfig",
    "pushNotificationConfig",
    "pushNotification",
    "config",
    "configs",
    "authentication",
    "schemes",
    "file",
    "result",
    "task",
    "tasks",
    "status",
    "history",
    "artifact",
    "artifacts",
    "statusUpdate",
    "artifactUpdate",
    "taskStatusUpdateEvent",
    "taskArtifactUpdateEvent",
]);

/// The keys that lead to a reply's ids and state.
const IDENTIFYING: &[Fingerprint] = &Fingerprint::of_all([
    "result",
    "task",
    "message",
    "statusUpdate",
    "artifactUpdate",
    "taskStatusUpdateEvent",
    "taskArtifactUpdateEvent",
    "id",
    "taskId",
    "contextId",
    "status",
    "state",
    "timestamp",
    "role",
    "final",
]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// For requests: no key twice, anywhere outside `metadata` and `data`.
    Unambiguous,
    /// For a reply that is translated: unknown fields are passed over unread.
    Structure,
    /// For a reply that passes as it is: only its outermost object is taken apart.
    Outermost,
    /// Takes whatever `Outermost` does, so that no reply passes unrecorded, and also finds its ids and state.
    Ids,
    /// Like `Outermost`, for `metadata` or `data`, where every spelling is a key of its own.
    FreeForm,
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8], strictness: Strictness) -> Result<Self, ProtocolError> {
        let text = simdutf8::basic::from_utf8(bytes)
            .map_err(|_| ProtocolError::new(Code::PARSE_ERROR, "the body is not UTF-8"))?;
        let mut parser = Parser { text, at: 0, depth: 0, values: 0, strictness, checking_only: false };
        let mut json = Self::NULL;
        let read = parser.value(&mut json).and_then(|()| parser.peek().map_or(Ok(json), |_| Err(Stop::Syntax)));
        read.map_err(|stop| match stop {
            Stop::Syntax => {
                ProtocolError::new(Code::PARSE_ERROR, format!("the body is not JSON, at byte {}", parser.at))
            }
            Stop::Refused(why) => ProtocolError::invalid_request(*why),
        })
    }
}

enum Stop {
    Syntax,
    /// Boxed, so that every step's result fits in registers.
    #[expect(clippy::box_collection)]
    Refused(Box<String>),
}

enum Key<'a> {
    Plain(&'a str),
    /// With its quotes.
    Escaped(&'a str),
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    values: usize,
    strictness: Strictness,
    /// Set while an unknown field is taken apart only to look for repeated keys.
    checking_only: bool,
}

/// Each value is read `into` its place, which holds null. To return it would mean copying what has only just been
/// written, and that stalls the CPU.
impl<'a> Parser<'a> {
    fn value(&mut self, into: &mut Json<'a>) -> Result<(), Stop> {
        match self.peek() {
            Some(b'{') => self.object(begin_object(into)),
            Some(b'[') => self.array(into),
            _ => self.leaf(into),
        }
    }

    /// Reads a value, and keeps nothing of it.
    fn check(&mut self) -> Result<(), Stop> {
        let mut unused = Json::NULL;
        self.value(&mut unused)
    }

    fn array(&mut self, into: &mut Json<'a>) -> Result<(), Stop> {
        let mut items = Vec::with_capacity(usize::from(!self.checking_only));
        self.sequence(b']', |parser| {
            parser.count()?;
            if parser.checking_only {
                return parser.check();
            }
            let position = items.len();
            items.resize_with(position + 1, || Json::NULL);
            parser.value(&mut items[position])
        })?;
        fill(into, Json::Array(items));
        Ok(())
    }

    fn object(&mut self, members: &mut Members<'a>) -> Result<(), Stop> {
        self.sequence(b'}', |parser| {
            parser.count()?;
            let member = match parser.key()? {
                Key::Plain(key) => members.push_key(parser.new_key(key, members)?, key),
                Key::Escaped(quoted) => parser.add_escaped(quoted, members)?,
            };
            match parser.peek() {
                Some(b'{' | b'[') => parser.nested(member),
                _ => parser.leaf(&mut member.value),
            }
        })
    }

    /// Refuses a key that may not join `members`.
    #[inline(always)]
    fn new_key(&self, key: &str, members: &Members<'a>) -> Result<Fingerprint, Stop> {
        let is_folded = match self.strictness {
            Strictness::Unambiguous => true,
            Strictness::FreeForm => false,
            // A reply may have `_id` beside `id`, or `Name` beside `name`: no client confuses them.
            _ => key.as_bytes().first().is_some_and(u8::is_ascii_lowercase),
        };
        let fingerprint = if is_folded { Fingerprint::of(key) } else { Fingerprint::exact(key) };
        if members.contains(fingerprint) {
            return refuse(format!("the key `{key:.64}` occurs twice, or in two spellings"));
        }
        if members.len() == MAX_KEYS_PER_OBJECT {
            return refuse(format!("an object has more than {MAX_KEYS_PER_OBJECT} keys"));
        }
        Ok(fingerprint)
    }

    #[cold]
    fn add_escaped<'m>(&self, quoted: &str, members: &'m mut Members<'a>) -> Result<&'m mut Member<'a>, Stop> {
        let key = unescape(quoted).ok_or(Stop::Syntax)?;
        Ok(members.push(Member { fingerprint: self.new_key(&key, members)?, key, value: Json::NULL }))
    }

    /// The object or array under a key.
    fn nested(&mut self, Member { fingerprint, key, value }: &mut Member<'a>) -> Result<(), Stop> {
        match self.strictness {
            Strictness::Ids => return self.identifying_part(*fingerprint, value),
            Strictness::Outermost | Strictness::FreeForm => {}
            _ if key == "metadata" || key == "data" => {}
            _ if self.checking_only || STRUCTURE.contains(fingerprint) => return self.value(value),
            Strictness::Structure => {}
            Strictness::Unambiguous => return self.checked_leaf(value),
        }
        self.leaf(value)
    }

    /// Of an object, only the first member under each identifying key is kept, and the rest cannot be wrong.
    #[inline(never)]
    fn identifying_part(&mut self, key: Fingerprint, into: &mut Json<'a>) -> Result<(), Stop> {
        if self.peek() != Some(b'{') || !IDENTIFYING.contains(&key) {
            return self.leaf(into);
        }
        let members = begin_object(into);
        self.sequence(b'}', |parser| {
            let key = match parser.key()? {
                Key::Plain(key) => Some(key.into()),
                Key::Escaped(quoted) => unescape(quoted),
            };
            let key = key.filter(|key| key.starts_with(|it: char| it.is_ascii_lowercase())).unwrap_or_default();
            let fingerprint = Fingerprint::of(&key);
            let is_new = IDENTIFYING.contains(&fingerprint) && !members.contains(fingerprint);
            if !is_new || parser.depth > MAX_IDENTIFYING_DEPTH {
                return parser.skip();
            }
            let member = members.push(Member { fingerprint, key, value: Json::NULL });
            parser.identifying_part(fingerprint, &mut member.value)
        })
    }

    /// The next value's text. `peek` has passed any space before it.
    #[inline(always)]
    fn leaf(&mut self, into: &mut Json<'a>) -> Result<(), Stop> {
        let start = self.at;
        self.skip()?;
        fill(into, Json::Leaf(self.text[start..self.at].into()));
        Ok(())
    }

    /// The same, once no object in it has a key twice.
    #[inline(never)]
    fn checked_leaf(&mut self, into: &mut Json<'a>) -> Result<(), Stop> {
        let start = self.at;
        self.checking_only = true;
        self.check()?;
        self.checking_only = false;
        fill(into, Json::Leaf(self.text[start..self.at].into()));
        Ok(())
    }

    #[inline(always)]
    fn skip(&mut self) -> Result<(), Stop> {
        if self.peek() == Some(b'"') { self.string().map(drop) } else { self.skip_other() }
    }

    fn skip_other(&mut self) -> Result<(), Stop> {
        match self.peek() {
            Some(b'{') => self.sequence(b'}', |parser| {
                parser.string()?;
                parser.expect(b':')?;
                parser.skip()
            }),
            Some(b'[') => self.sequence(b']', Self::skip),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => {
                let word = ["true", "false", "null"].into_iter().find(|word| self.rest().starts_with(word.as_bytes()));
                self.at += word.ok_or(Stop::Syntax)?.len();
                Ok(())
            }
        }
    }

    /// Reads from an opening bracket through `close`.
    fn sequence(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if self.depth > MAX_DEPTH {
            return refuse(format!("it nests deeper than {MAX_DEPTH} levels"));
        }
        let mut more = self.peek() != Some(close);
        while more {
            item(self)?;
            more = self.peek() == Some(b',');
            self.at += usize::from(more);
        }
        self.depth -= 1;
        self.expect(close)
    }

    /// A key and its colon.
    #[inline(always)]
    fn key(&mut self) -> Result<Key<'a>, Stop> {
        self.peek();
        let (start, escaped, end) = (self.at, self.string()?, self.at);
        self.expect(b':')?;
        Ok(if escaped { Key::Escaped(&self.text[start..end]) } else { Key::Plain(&self.text[start + 1..end - 1]) })
    }

    /// Passes over a string, and returns whether it holds an escape.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Stop> {
        self.expect(b'"')?;
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let end = string::plain_end(bytes, start).map_or_else(|| string::end(bytes, start), |end| Ok((end, false)));
        let escaped;
        (self.at, escaped) = end.map_err(|at| {
            cold_path();
            self.at = at;
            Stop::Syntax
        })?;
        Ok(escaped)
    }

    fn number(&mut self) -> Result<(), Stop> {
        self.accept(b"-");
        if !self.accept(b"0") {
            self.digits()?;
        }
        if self.accept(b".") {
            self.digits()?;
        }
        if self.accept(b"eE") {
            self.accept(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), Stop> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(Stop::Syntax) } else { Ok(()) }
    }

    #[inline(always)]
    fn count(&mut self) -> Result<(), Stop> {
        self.values += 1;
        let limit = if self.strictness == Strictness::Unambiguous { MAX_REQUEST_VALUES } else { MAX_REPLY_VALUES };
        if self.values > limit {
            return refuse(format!("it has more than {limit} values outside `metadata` and `data`"));
        }
        Ok(())
    }

    /// The next byte after any white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        match self.text.as_bytes().get(self.at) {
            Some(&byte) if byte > b' ' => Some(byte),
            _ => self.peek_past_space(),
        }
    }

    #[cold]
    fn peek_past_space(&mut self) -> Option<u8> {
        while self.accept(b" \n\r\t") {}
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Stop> {
        if self.peek() != Some(byte) {
            cold_path();
            return Err(Stop::Syntax);
        }
        self.at += 1;
        Ok(())
    }

    #[inline]
    fn accept<const N: usize>(&mut self, any_of: &[u8; N]) -> bool {
        let found = self.text.as_bytes().get(self.at).is_some_and(|next| any_of.iter().any(|byte| byte == next));
        self.at += usize::from(found);
        found
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }
}

/// Assigning would call the destructor of the null.
#[inline(always)]
fn fill<'a>(null: &mut Json<'a>, value: Json<'a>) {
    debug_assert!(null.is_null());
    std::mem::forget(std::mem::replace(null, value));
}

#[inline(always)]
fn begin_object<'m, 'a>(null: &'m mut Json<'a>) -> &'m mut Members<'a> {
    fill(null, Json::Object(Object { members: Members::spare() }));
    &mut null.as_object_mut().expect("it has just become an object").members
}

/// `None` if it holds half of a surrogate pair.
#[cold]
fn unescape<'a>(quoted: &str) -> Option<Cow<'a, str>> {
    serde_json::from_str(quoted).map(Cow::Owned).ok()
}

#[cold]
fn refuse<T>(why: String) -> Result<T, Stop> {
    Err(Stop::Refused(Box::new(why)))
}
