//! Records and transactions as the script takes and gives them.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::a2a::State;
use crate::store::backend::{Change, Condition, Count, MAX_MESSAGES, MAX_PAIRINGS, MAX_QUEUED_BYTES_PER_WEBHOOK};
use crate::store::backend::{MAX_QUEUED_PER_WEBHOOK, MAX_WEBHOOKS_PER_TASK, Pool};
use crate::store::{Context, ContextKey, Holder, MessageDigest, RepeatBy, Sender, Task, TaskId, TaskKind, Unavailable};

/// The position in `ARGV` of the first body.
const FIRST_BODY: usize = 3;

/// JSON text.
pub type Json = Box<RawValue>;

/// Writes an object at once. `json!` would build a tree first, which cost more than the rest of a call.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {{
        #[allow(non_camel_case_types, reason = "each field's type has the field's name")]
        mod generic {
            #[derive(serde::Serialize)]
            pub struct Object<$($key),*> { $(pub $key: $key),* }
        }
        $crate::store::redis::wire::write(&generic::Object { $($key: &$value),* })
    }};
}
pub(super) use object;

/// One operation of the script.
pub struct Operation {
    pub name: &'static str,
    pub arguments: Json,
    /// Kept out of the JSON, which the script would have to parse.
    pub bodies: Vec<Bytes>,
}

/// What every transaction is told.
#[derive(Serialize)]
pub struct Settings<'a> {
    pub host: &'a str,
    /// In seconds. It holds if Redis's clock has been set back.
    pub now: i64,
    pub retention: u64,
    pub unconfirmed: i64,
    pub messages: usize,
}

impl Operation {
    pub fn new(name: &'static str, arguments: impl Serialize) -> Self {
        Self { name, arguments: write(&arguments), bodies: Vec::new() }
    }

    pub fn commit(conditions: &[Condition], changes: &[Change], settings: &Settings<'_>) -> Self {
        let frees =
            |it: &Change| matches!(it, Change::EndAttempt(..) | Change::DropWebhook(_) | Change::DropPairing(_));
        // These are bounded, and a stop has to work on a full Redis too.
        let is_bounded = |it: &Change| {
            matches!(it, Change::Add(..) | Change::Raise(..) | Change::Append { .. } | Change::SetRecord(..))
        };
        let (adds, mut bodies) = (!changes.iter().all(|it| frees(it) || is_bounded(it)), Vec::new());
        let conditions = Vec::from_iter(conditions.iter().map(condition));
        let changes = Vec::from_iter(changes.iter().map(|it| change(it, &mut bodies)));
        let arguments = object! { conditions: conditions, changes: changes, adds: adds, settings: settings };
        Self { name: "commit", arguments, bodies }
    }

    /// Puts `changes` in the place of a key, if that is still there. It frees about as much as it takes, so a full
    /// Redis allows it.
    pub fn replace(key: &str, changes: &[Change], settings: &Settings<'_>) -> Self {
        let (step, mut bodies) = (|kind| object! { kind: kind, key: key }, Vec::new());
        let changes = Vec::from_iter(changes.iter().map(|it| change(it, &mut bodies)).chain([step("delete_key")]));
        let arguments = object! { conditions: [step("key_exists")], changes: changes, adds: false, settings: settings };
        Self { name: "commit", arguments, bodies }
    }
}

pub fn write(value: &impl Serialize) -> Json {
    to_raw_value(value).expect("records have only text for keys")
}

fn condition(condition: &Condition) -> Json {
    let all = |holders: &[Arc<Holder>]| holders.iter().map(|it| holder(it)).collect::<Vec<_>>();
    match condition {
        Condition::TaskHolders(id, holders) => object! { kind: "task_holders", id: id, holders: all(holders) },
        Condition::ContextOwners(key, holders) => {
            object! { kind: "context_owners", context: context(*key), holders: all(holders) }
        }
        Condition::Unfinished(of, id) => object! { kind: "unfinished", holder: holder(of), id: id },
        Condition::Share { account, pool, bytes, capacity, eighths } => {
            let pool = if *pool == Pool::Queued { "queued" } else { "stored" };
            object! { kind: "share", account: account, pool: pool, bytes: bytes, capacity: capacity, eighths: eighths }
        }
        Condition::WebhookExists(key) => object! { kind: "webhook_exists", key: key },
        Condition::WebhookFits { task, slot } => {
            object! { kind: "webhook_fits", task: task, slot: slot, limit: MAX_WEBHOOKS_PER_TASK }
        }
        Condition::QueueHasRoom(key) => {
            object! { kind: "queue_has_room", key: key, limit: MAX_QUEUED_PER_WEBHOOK, bytes: MAX_QUEUED_BYTES_PER_WEBHOOK }
        }
        Condition::PairingFits => object! { kind: "pairing_fits", limit: MAX_PAIRINGS },
        Condition::PairingExists { id, is_redeemed } => {
            object! { kind: "pairing_exists", id: id, is_redeemed: is_redeemed }
        }
        Condition::Below(of, limit) => count("below", of, *limit),
        Condition::RecordIs(table, name, record) => {
            object! { kind: "record_is", table: table.name(), name: name, record: record }
        }
        Condition::RecordExists(table, name) => object! { kind: "record_exists", table: table.name(), name: name },
        Condition::FewerRecords(table, start, limit) => {
            object! { kind: "fewer_records", table: table.name(), start: start, limit: limit }
        }
    }
}

fn change(change: &Change, bodies: &mut Vec<Bytes>) -> Json {
    let mut body = |body: &Bytes| {
        bodies.push(body.clone());
        FIRST_BODY + bodies.len() - 1
    };
    let task = |kind, it: &Task| object! { kind: kind, holder: holder(&it.holder), id: it.id, name: it.holder.name_task(&it.id), task: StoredTask::of(it) };
    let disown = |of, key, max_messages| object! { kind: "disown_context", holder: holder(of), context: context(key), max_messages: max_messages };
    // Random, so that an emptied Redis does not count through the same versions again.
    let version = || fastrand::i64(1..).to_string();
    match change {
        Change::PutTask(it) => task("put_task", it),
        Change::UpdateTask(it) => task("update_task", it),
        Change::DropTask(of, id) => object! { kind: "drop_task", holder: holder(of), id: id },
        Change::PutResult(of, id, result) => {
            object! { kind: "put_result", holder: holder(of), id: id, body: body(result) }
        }
        Change::OwnContext(of, key, message) => {
            object! { kind: "own_context", holder: holder(of), context: context(*key), message: message.map(|it| hex::encode(it.0)) }
        }
        Change::DisownContext(of, key) => disown(of, *key, MAX_MESSAGES),
        Change::ReleaseContext(of, key) => disown(of, *key, 1),
        Change::PutWebhook(it) => {
            let (record, account) = (write(it).to_string(), &it.holder.account);
            object! { kind: "put_webhook", key: it.key, record: record, account: account, task: it.task_name(), slot: it.slot() }
        }
        Change::DropWebhook(key) => object! { kind: "drop_webhook", key: key },
        Change::Enqueue(key, notification) => {
            object! { kind: "enqueue", key: key, body: notification.as_ref().map(body) }
        }
        Change::Announce(task) => object! { kind: "announce", task: task },
        Change::EndAttempt(id, wait) => {
            object! { kind: "end_attempt", id: id.to_string(), wait_ms: wait.map(|it| it.as_millis() as u64) }
        }
        Change::PutPairing(it) => {
            let (record, expires_at) = (write(it).to_string(), (!it.is_redeemed).then_some(it.at));
            object! { kind: "put_pairing", id: it.id, record: record, expires_at: expires_at, version: version() }
        }
        Change::DropPairing(id) => object! { kind: "drop_pairing", id: id, version: version() },
        Change::Add(of, more) => count("add", of, *more),
        Change::Raise(of, value) => count("raise", of, *value),
        Change::Append { log, entry, max_bytes } => {
            object! { kind: "append", log: *log as u8, body: body(&entry.clone().into()), max_bytes: max_bytes }
        }
        Change::SetRecord(table, name, record) => {
            object! { kind: "set_record", table: table.name(), name: name, record: record }
        }
    }
}

fn count(kind: &str, Count { group, name, retention }: &Count, value: i64) -> Json {
    object! { kind: kind, group: group, name: name, retention: retention, value: value.to_string() }
}

#[derive(Deserialize, Serialize)]
struct StoredTask {
    context_id: Option<String>,
    context: Option<String>,
    state: u8,
    at: String,
    touched_at: i64,
    messages: String,
    kind: u8,
    result_bytes: usize,
    sent_at: String,
    sender: Option<String>,
    /// In seconds, if it is not the usual one.
    retention: Option<i64>,
}

impl StoredTask {
    fn of(task: &Task) -> Self {
        Self {
            context_id: task.context_id.clone(),
            context: task.context_key().map(context),
            state: task.state.number(),
            at: sortable(task.status_at),
            touched_at: task.touched_at,
            messages: hex::encode(MessageDigest::join(&task.messages)),
            kind: task.kind.number(),
            result_bytes: 0,
            sent_at: task.sent_at.to_string(),
            sender: task.sender.map(|it| hex::encode(it.to_bytes())),
            retention: RepeatBy::of(&task.holder.agent).map(RepeatBy::retention),
        }
    }
}

pub fn holder(holder: &Holder) -> String {
    Box::<str>::from(write(holder)).into()
}

pub fn context(key: ContextKey) -> String {
    sortable(key.0)
}

/// Text that sorts as the number does.
pub fn sortable(number: i64) -> String {
    hex::encode((number ^ i64::MIN).to_be_bytes())
}

pub fn read_sortable(text: &str) -> Result<i64, Unavailable> {
    Ok((u64::from_str_radix(text, 16).map_err(|_| damaged())? as i64) ^ i64::MIN)
}

pub fn read_task([holder, id, json]: [&String; 3]) -> Result<Task, Unavailable> {
    let StoredTask { context_id, state, at, touched_at, messages, kind, result_bytes, sent_at, sender, .. } =
        read(json)?;
    Ok(Task {
        holder: read(holder)?,
        id: TaskId(id.as_str().into()),
        context_id,
        state: State::numbered(state).unwrap_or(State::UNSPECIFIED),
        status_at: read_sortable(&at)?,
        touched_at,
        messages: read_messages(&messages)?,
        kind: TaskKind::numbered(kind, result_bytes),
        sent_at: read(&sent_at)?,
        sender: sender.and_then(|digits| Sender::from_bytes(&hex::decode(digits).ok()?)),
    })
}

pub fn read_context([holder, key, messages]: [&String; 3]) -> Result<Context, Unavailable> {
    Ok(Context { holder: read(holder)?, key: ContextKey(read_sortable(key)?), messages: read_messages(messages)? })
}

pub fn read_counts(texts: &[String]) -> Vec<(String, i64)> {
    texts.as_chunks().0.iter().map(|[name, bytes]| (name.clone(), bytes.parse().unwrap_or(0))).collect()
}

/// The parser's own error is left out: it could quote a caller's credentials.
pub fn read<T: DeserializeOwned>(json: &str) -> Result<T, Unavailable> {
    serde_json::from_str(json).map_err(|_| damaged())
}

pub fn damaged() -> Unavailable {
    Unavailable("a record in Redis is damaged".into())
}

fn read_messages(digits: &str) -> Result<Vec<MessageDigest>, Unavailable> {
    Ok(MessageDigest::split(&hex::decode(digits).map_err(|_| damaged())?))
}
