//! Seeded property tests: what crosses into a dialect and back is what set out.

use fastrand::Rng;
use serde_json::{Value, json};

use super::jsonrpc::Id;
use crate::a2a::json::{Json, Strictness};
use crate::a2a::*;

const V1: Dialect = Dialect::JsonRpc(Version::V1);
const V03: Dialect = Dialect::JsonRpc(Version::V03);

/// Makes values in ProtoJSON's own form, which leaves defaults out.
struct Generator {
    random: Rng,
    /// Unknown fields and large integers, which protobuf cannot hold as they are.
    beyond_protobuf: bool,
}

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> Value {
        json!(self.random.choice(choices).unwrap())
    }

    fn id(&mut self) -> Value {
        self.pick(&["t1", "urn:uuid:1", "a b+c&d=é?#", "\"quoted\""])
    }

    fn free_form(&mut self, depth: u8) -> Value {
        match self.random.u8(..if depth == 0 { 5 } else { 7 }) {
            0 => Value::Null,
            1 => json!(self.random.bool()),
            2 if self.beyond_protobuf => json!(self.random.u64(..)),
            2 | 3 => self.random.choice([json!(0), json!(-7), json!(1.5), json!(9_007_199_254_740_991_u64)]).unwrap(),
            4 => self.pick(&["", "line\nbreak", "日本語", "TASK_STATE_WORKING"]),
            5 => (0..self.random.u8(..3)).map(|_| self.free_form(depth - 1)).collect(),
            _ => self.fields(depth - 1),
        }
    }

    fn fields(&mut self, depth: u8) -> Value {
        let keys = ["kind", "task_id", "taskId", "value", "parts", "status"];
        (0..self.random.u8(1..4)).map(|_| (self.random.choice(keys).unwrap(), self.free_form(depth))).collect()
    }

    /// `required`, with a random few of `optional`, and perhaps a field that A2A does not define.
    fn object(&mut self, mut required: Value, optional: Value) -> Value {
        for (key, value) in optional.as_object().unwrap().iter().filter(|_| self.random.bool()) {
            required[key] = value.clone();
        }
        if self.beyond_protobuf && self.random.bool() {
            required["await_request"] = json!({ "kind": "permission", "n": self.random.u64(..) });
        }
        required
    }

    fn parts(&mut self) -> Value {
        let mut part = |_| {
            let content = match self.random.u8(..4) {
                0 => json!({ "text": self.pick(&["", "hi", "a\r\nb"]) }),
                1 => json!({ "raw": "aGk=" }),
                2 => json!({ "url": "https://files.example/a" }),
                _ => json!({ "data": self.free_form(2) }),
            };
            let optional = json!({ "filename": "a.txt", "mediaType": "text/plain", "metadata": self.fields(1) });
            self.object(content, optional)
        };
        (0..2).map(&mut part).collect()
    }

    fn message(&mut self) -> Value {
        let required =
            json!({ "messageId": "m1", "role": self.pick(&["ROLE_USER", "ROLE_AGENT"]), "parts": self.parts() });
        let optional = json!({ "taskId": self.id(), "contextId": self.id(), "referenceTaskIds": ["t0"], "extensions": ["urn:x"], "metadata": self.fields(2) });
        self.object(required, optional)
    }

    fn status(&mut self) -> Value {
        let state = self.pick(&[
            "SUBMITTED",
            "WORKING",
            "COMPLETED",
            "FAILED",
            "CANCELED",
            "INPUT_REQUIRED",
            "REJECTED",
            "AUTH_REQUIRED",
        ]);
        let optional = json!({ "message": self.message(), "timestamp": "2026-01-02T03:04:05.678Z" });
        self.object(json!({ "state": format!("TASK_STATE_{}", state.as_str().unwrap()) }), optional)
    }

    fn artifact(&mut self) -> Value {
        let (required, optional) =
            (json!({ "artifactId": "a1", "parts": self.parts() }), json!({ "name": "n", "metadata": self.fields(1) }));
        self.object(required, optional)
    }

    fn task(&mut self) -> Value {
        let required = json!({ "id": self.id(), "contextId": "c1", "status": self.status() });
        // An agent's last word there could be taken for the answer, which is a repair.
        let mut history = [self.message(), self.message()];
        history[1]["role"] = json!("ROLE_USER");
        let optional = json!({ "artifacts": [self.artifact()], "history": history, "metadata": self.fields(2) });
        self.object(required, optional)
    }

    fn webhook(&mut self, required: Value) -> Value {
        self.object(
            required,
            json!({ "id": "w1", "token": "s", "authentication": { "scheme": "Bearer", "credentials": "c" } }),
        )
    }

    fn stored_webhook(&mut self) -> Value {
        let required = json!({ "taskId": self.id(), "url": "https://hooks.example/" });
        self.webhook(required)
    }

    fn params(&mut self, operation: Operation) -> Value {
        match operation {
            Operation::Send | Operation::SendStreaming => {
                let webhook = self.webhook(json!({ "url": "https://hooks.example/" }));
                let optional =
                    json!({ "returnImmediately": true, "historyLength": 0, "taskPushNotificationConfig": webhook });
                let configuration = self.object(json!({ "acceptedOutputModes": ["text/plain"] }), optional);
                let (required, optional) = (
                    json!({ "message": self.message() }),
                    json!({ "configuration": configuration, "metadata": self.fields(1) }),
                );
                self.object(required, optional)
            }
            Operation::GetTask => json!({ "id": self.id(), "historyLength": self.random.u8(..3) }),
            Operation::ListTasks => {
                json!({ "contextId": self.id(), "status": "TASK_STATE_WORKING", "pageSize": 5, "pageToken": "a+/=", "includeArtifacts": true })
            }
            Operation::CancelTask => json!({ "id": self.id(), "metadata": self.fields(1) }),
            Operation::Subscribe => json!({ "id": self.id() }),
            Operation::CreateWebhook => self.stored_webhook(),
            Operation::GetWebhook | Operation::DeleteWebhook => json!({ "taskId": self.id(), "id": self.id() }),
            Operation::ListWebhooks => json!({ "taskId": self.id() }),
            Operation::GetExtendedCard => json!({}),
        }
    }

    fn result(&mut self, operation: Operation) -> Value {
        let ids = json!({ "taskId": "t1", "contextId": "c1" });
        match (operation, self.random.u8(..if operation.streams() { 4 } else { 2 })) {
            (Operation::GetTask | Operation::CancelTask, _) => self.task(),
            (Operation::ListTasks, _) => {
                json!({ "tasks": [self.task()], "nextPageToken": "p", "pageSize": 1, "totalSize": 9 })
            }
            (Operation::CreateWebhook | Operation::GetWebhook, _) => self.stored_webhook(),
            (Operation::ListWebhooks, _) => json!({ "configs": [self.stored_webhook()] }),
            (Operation::DeleteWebhook | Operation::GetExtendedCard, _) => json!({}),
            (_, 0) => json!({ "task": self.task() }),
            (_, 1) => json!({ "message": self.message() }),
            (_, 2) => {
                let mut update = self.object(ids, json!({ "metadata": { "a": 1 } }));
                update["status"] = self.status();
                json!({ "statusUpdate": update })
            }
            _ => {
                let mut update = self.object(ids, json!({ "append": true, "lastChunk": true }));
                update["artifact"] = self.artifact();
                json!({ "artifactUpdate": update })
            }
        }
    }
}

fn cross(inbound: &Inbound, from: Dialect, to: Dialect) -> Outbound {
    let mut format = ReplyFormat::using(from.binding());
    let request = inbound.read(&mut format).unwrap();
    request.inspect().unwrap();
    request.write(to, None, &format.id).unwrap()
}

/// What a proxy that was the agent would receive.
fn receive(outbound: Outbound, dialect: Dialect) -> Inbound {
    let Outbound { method, path, query, body } = outbound;
    let body = body.unwrap_or_default();
    match dialect.binding() {
        Binding::JsonRpc => Inbound::JsonRpc(body),
        Binding::Rest => {
            Inbound::Rest(rest::Route::find(&method.parse().unwrap(), &path, Some(&query)).unwrap().into(), body)
        }
        Binding::Grpc => Inbound::from_grpc(grpc::operation_at(&path).unwrap(), &body[grpc::PREFIX_BYTES..]).unwrap().0,
    }
}

fn cases(seed: u64) -> impl Iterator<Item = (Dialect, Operation, Generator)> {
    let mut random = Rng::with_seed(seed);
    let pairs =
        [V03, Dialect::Rest, Dialect::Grpc].into_iter().flat_map(|dialect| Operation::ALL.map(|it| (dialect, it)));
    let maker = move |(dialect, operation)| {
        (dialect, operation, Generator { random: random.fork(), beyond_protobuf: dialect != Dialect::Grpc })
    };
    pairs.cycle().take(2000).map(maker)
}

#[test]
fn a_request_survives_a_round_trip_through_each_dialect() {
    for (dialect, operation, mut maker) in cases(11) {
        let sent = json!({ "jsonrpc": "2.0", "id": 1, "method": operation.name(), "params": maker.params(operation) });
        let there = cross(&Inbound::JsonRpc(sent.to_string().into()), V1, dialect);
        let back = cross(&receive(there, dialect), dialect, V1);
        assert_eq!(serde_json::from_slice::<Value>(&back.body.unwrap()).unwrap(), sent, "through {dialect:?}");
    }
}

#[test]
fn a_result_survives_a_round_trip_through_each_dialect() {
    for (dialect, operation, mut maker) in
        cases(12).filter(|(_, operation, _)| *operation != Operation::GetExtendedCard)
    {
        let given = maker.result(operation);
        let text = given.to_string();
        let model = Json::parse(text.as_bytes(), Strictness::Structure).unwrap().into_object("").unwrap();
        let there = write_result(dialect, operation, &Id::default(), model, false).unwrap();
        let reply = Reply::new(dialect, operation, &there).unwrap();
        let mut back = reply.read().unwrap().unwrap();
        back.edit("statusUpdate", |update| update.take_flag("final").map(drop)).unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&Json::Object(back).to_vec()).unwrap(),
            given,
            "through {dialect:?}"
        );
    }
}

#[test]
fn an_error_keeps_its_code_message_and_data_in_each_binding() {
    for code in (-32_009..=-32_000).chain(-32_603..=-32_600).chain([-32_700, 42]) {
        let text = json!({ "code": code, "message": "no: 100% é\n!", "data": { "why": "because" } }).to_string();
        let error: Error = serde_json::from_str(&text).unwrap();
        let over_rest = rest::error_body(&error);
        let over_rest = Reply::new(Dialect::Rest, Operation::Send, &over_rest).unwrap().read().unwrap().unwrap_err();
        let over_grpc = grpc::read_status(&grpc::write_status(Some(&error))).unwrap().unwrap_err();
        for back in [over_rest, over_grpc] {
            assert_eq!((back.code, &back.message), (error.code, &error.message));
            assert!(back.data.unwrap().get().contains(r#""value":{"why":"because"}"#));
        }
    }
}

#[test]
fn a_damaged_reply_is_refused_or_translated_but_never_panics() {
    let mut outcomes = [0, 0];
    for (dialect, operation, mut maker) in cases(13) {
        let text = maker.result(operation).to_string();
        let model = Json::parse(text.as_bytes(), Strictness::Structure).unwrap().into_object("").unwrap();
        let mut bytes = write_result(dialect, operation, &Id::default(), model, false).unwrap();
        let (at, byte) = (maker.random.usize(..=bytes.len()), maker.random.u8(..128));
        bytes.splice(at..bytes.len().min(at + 1), [byte]);
        let to = maker.random.choice([V1, V03, Dialect::Grpc]).unwrap();
        let crossed = Reply::new(dialect, operation, &bytes)
            .ok()
            .and_then(|reply| write_result(to, operation, &Id::default(), reply.read().ok()?.ok()?, true).ok());
        if let Some(json) = crossed.as_ref().filter(|_| to != Dialect::Grpc) {
            assert!(Json::parse(json, Strictness::Outermost).is_ok());
        }
        outcomes[usize::from(crossed.is_some())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 200), "{outcomes:?}");
}
