//! What `cargo fuzz` drives: each parser that this project wrote, with what must hold of its result.
//!
//! `cargo test` replays the inputs in `fuzz/seeds/`, which is where a finding goes.

use bytes::Bytes;
use futures_util::FutureExt;
use http::Method;
use serde_json::Value;

use crate::a2a::card::{Card, Payload, Security};
use crate::a2a::json::{Json, Strictness};
use crate::a2a::repair::{Event, StreamKind, StreamRepair};
use crate::a2a::sse;
use crate::a2a::{Aggregator, Binding, Dialect, Inbound, Operation, Reply, ReplyFormat, Version, write_result};
use crate::a2a::{chat, notification, rest, task_api};

const DIALECTS: [Dialect; 6] = [
    Dialect::JsonRpc(Version::V1),
    Dialect::JsonRpc(Version::V03),
    Dialect::Rest,
    Dialect::Grpc,
    Dialect::Bridge,
    Dialect::RestV03,
];
const OPERATIONS: [Operation; 7] = [
    Operation::Send,
    Operation::SendStreaming,
    Operation::GetTask,
    Operation::ListTasks,
    Operation::CreateWebhook,
    Operation::ListWebhooks,
    Operation::GetExtendedCard,
];

/// The parser accepts only JSON and changes no value, and a call is checked as it is forwarded.
pub fn request(data: &[u8]) {
    if let Ok(json) = Json::parse(data, Strictness::Unambiguous) {
        assert_json(data);
        if let Ok(value) = serde_json::from_slice::<Value>(data) {
            assert_eq!(serde_json::from_slice::<Value>(&json.to_vec()).unwrap(), value);
        }
    }
    forward(&Inbound::JsonRpc(Bytes::copy_from_slice(data)), Binding::JsonRpc);
    task_api::read_send(data, Operation::Send, true).iter().for_each(|inbound| forward(inbound, Binding::Rest));
    let chat = chat::Request::read(data).and_then(|request| request.into_send(Operation::Send, None));
    chat.iter().for_each(|inbound| forward(inbound, Binding::Rest));
    Inbound::from_grpc(Operation::Send, data).iter().for_each(|(inbound, _)| forward(inbound, Binding::Grpc));
}

/// A request line, and then perhaps a body.
pub fn route(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let (line, body) = text.split_once('\n').unwrap_or((text, ""));
    let Some((method, target)) = line.split_once(' ') else { return };
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    if let Some(crate::server::Route::Rest(_, rest)) = crate::server::Route::under("/prefix", path)
        && let Ok(route) = rest::Route::find(&method.parse().unwrap_or(Method::GET), rest, query)
    {
        forward(&Inbound::Rest(route.into(), body.to_owned().into()), Binding::Rest);
    }
}

/// Neither a response's body nor its events depend on where reads split.
pub fn stream(data: &[u8]) {
    let Some((size, wire)) = data.split_first() else { return };
    let events = |size| {
        let (mut framer, mut events, mut partial) = (sse::Framer::default(), Vec::new(), Vec::new());
        for mut chunk in wire.chunks(size) {
            while let Some(end) = framer.next_end(chunk) {
                partial.extend(chunk.split_off(..end).unwrap());
                events.push(sse::data(&std::mem::take(&mut partial)).into_owned());
            }
            partial.extend(chunk);
        }
        events.retain(|data| !data.is_empty());
        events
    };
    assert_eq!(events(usize::from(*size) + 1), events(usize::MAX));
    let body = |split: usize| {
        let (first, second) = wire.split_at(split.min(wire.len()));
        let mut stream = tokio::io::AsyncReadExt::chain(first, second);
        let read = async {
            let (_, mut reader) = crate::upstream::read_head(&mut stream).await.ok()?;
            let mut body = Vec::new();
            while let Some(chunk) = reader.chunk(&mut stream).await.ok()? {
                body.extend(chunk);
            }
            Some(body)
        };
        read.now_or_never().unwrap()
    };
    assert_eq!(body(usize::from(*size)), body(0));
}

/// Whatever is read as a card is written as one with the same skills.
pub fn card(data: &[u8]) {
    drop(crate::catalog::Index::read(data, &"http://peer.example/sub".parse().unwrap(), &[]));
    let Ok(document) = serde_json::from_slice::<Value>(data) else { return };
    drop([Payload::as_written, Payload::v1, Payload::v03].map(|of| of(&document)));
    if let Ok(card) = Card::read(&document) {
        assert_eq!(Card::read_declared(&card.to_json(&Security::bearer(true))).skills.len(), card.skills.len());
    }
}

/// Each line is a reply or event. What is written for a caller is JSON, in every dialect that uses it.
pub fn translation(data: &[u8]) {
    let Some(([from, operation], lines)) = data.split_first_chunk() else { return };
    let from = DIALECTS[usize::from(*from) % DIALECTS.len()];
    let operation = OPERATIONS[usize::from(*operation) % OPERATIONS.len()];
    let kind = StreamKind { from, to: Version::V1, operation, starts_task: true };
    let (mut repair, mut fold) = (StreamRepair::new(kind), Aggregator::default());
    for line in lines.split(|byte| *byte == b'\n') {
        let notified = notification::read(line).and_then(|event| notification::write(event, Version::V03));
        notified.iter().for_each(|body| assert_json(body.as_bytes()));
        let Ok(reply) = Reply::new(from, operation, line) else { continue };
        assert_eq!(Json::parse(line, Strictness::Ids).is_ok(), Json::parse(line, Strictness::Outermost).is_ok());
        let Ok(Ok(result)) = reply.read() else { continue };
        let (event, mut events) = (Event { body: result.clone(), original: None, is_final: false }, Vec::new());
        if operation.streams() && repair.push(event, &mut events).is_ok() {
            events.into_iter().for_each(|event| drop(fold.add(event.body)));
        }
        for to in &DIALECTS[..4] {
            let written = write_result(*to, operation, &Default::default(), result.clone(), false);
            written.iter().filter(|_| *to != Dialect::Grpc).for_each(|body| assert_json(body));
        }
    }
    assert_json(&Json::Object(fold.finish()).to_vec());
}

/// Translation must not bring up an id or a webhook that inspection did not see.
fn forward(inbound: &Inbound, binding: Binding) {
    for to in DIALECTS {
        let mut format = ReplyFormat::using(binding);
        let Ok(request) = inbound.read(&mut format) else { return };
        let Ok(checked) = request.inspect() else { return };
        let Ok(outbound) = request.write(to, None, &format.id) else { continue };
        assert!(!outbound.path.split('/').any(|segment| segment == ".." || segment == "."), "{}", outbound.path);
        assert!([&outbound.path, &outbound.query].iter().all(|it| it.bytes().all(|byte| byte.is_ascii_graphic())));
        let Some(body) = outbound.body.filter(|_| to.binding() == Binding::JsonRpc) else { continue };
        assert_json(&body);
        let sent = Inbound::JsonRpc(body);
        let Ok(sent) = sent.read(&mut ReplyFormat::using(Binding::JsonRpc)).and_then(|it| it.inspect()) else {
            continue;
        };
        assert!(sent.task_ids.iter().all(|id| checked.task_ids.contains(id)), "{to:?}");
        assert!(sent.referenced_task_ids.iter().all(|id| checked.referenced_task_ids.contains(id)), "{to:?}");
        assert!(sent.context_ids.iter().all(|id| checked.context_ids.contains(id)), "{to:?}");
        assert!(sent.webhook_urls.iter().all(|url| checked.webhook_urls.contains(url)), "{to:?}");
    }
}

#[track_caller]
fn assert_json(text: &[u8]) {
    serde_json::from_slice::<serde::de::IgnoredAny>(text).unwrap();
}

#[test]
fn the_seeds_pass() {
    let targets: [fn(&[u8]); _] = [request, route, stream, card, translation];
    for (name, target) in ["request", "route", "stream", "card", "translation"].into_iter().zip(targets) {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(seeds.map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0);
    }
}
