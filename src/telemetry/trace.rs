//! One span for each call, in the W3C trace of its caller, queued for export as OTLP.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as otlp;
use prost::Message;

use super::Record;

/// Past this, spans are dropped rather than kept for a collector that is behind.
const MAX_QUEUED: usize = 16_384;
/// A batch stays well under the 4 MiB that collectors take.
const MAX_BATCH: usize = 1024;
const MAX_TASK_ID_BYTES: usize = 256;

pub struct Span {
    trace_id: u128,
    id: u64,
    parent: Option<u64>,
    is_sampled: bool,
    pub task_id: Option<String>,
}

impl Span {
    /// A caller that has a trace has also decided whether it is sampled.
    pub fn begin(traceparent: Option<&str>, sample_percent: u64) -> Self {
        let fresh = || (fastrand::u128(1..), None, fastrand::u64(..100) < sample_percent);
        let (trace_id, parent, is_sampled) = traceparent.and_then(read_traceparent).unwrap_or_else(fresh);
        Self { trace_id, id: fastrand::u64(1..), parent, is_sampled, task_id: None }
    }

    /// Makes the agent's spans children of this one.
    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id, self.id, u8::from(self.is_sampled))
    }
}

fn read_traceparent(header: &str) -> Option<(u128, Option<u64>, bool)> {
    let mut fields = header.split('-');
    let mut number = |digits| {
        let is_hex =
            |field: &&str| field.len() == digits && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
    };
    let (version, trace_id, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    // A later version may have more fields.
    let is_valid = version != 0xff && (version > 0 || fields.next().is_none()) && trace_id != 0 && parent != 0;
    is_valid.then_some((trace_id, Some(parent as u64), flags & 1 == 1))
}

#[derive(Default)]
pub struct Spans(Mutex<Vec<otlp::Span>>);

impl Spans {
    pub fn end(&self, record: &Record) {
        let Some(span) = record.span.as_ref().filter(|span| span.is_sampled) else { return };
        let texts = [
            ("a2a.agent", record.agent.as_deref()),
            ("a2a.operation", Some(record.operation)),
            ("a2a.task_id", span.task_id.as_deref().map(|id| &id[..id.floor_char_boundary(MAX_TASK_ID_BYTES)])),
            ("legation.caller", record.caller.as_deref()),
            ("legation.request_id", Some(record.id.as_str())),
            ("legation.refusal", record.refusal),
        ];
        let texts = texts.into_iter().filter_map(|(key, text)| Some(attribute(key, Value::StringValue(text?.into()))));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let failed = otlp::Status { code: otlp::status::StatusCode::Error.into(), ..Default::default() };
        let ended = otlp::Span {
            trace_id: span.trace_id.to_be_bytes().into(),
            span_id: span.id.to_be_bytes().into(),
            parent_span_id: span.parent.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            name: record
                .agent
                .as_ref()
                .map_or_else(|| record.operation.into(), |agent| format!("{} {agent}", record.operation)),
            kind: otlp::span::SpanKind::Server.into(),
            start_time_unix_nano: now.saturating_sub(record.started.elapsed()).as_nanos() as u64,
            end_time_unix_nano: now.as_nanos() as u64,
            attributes: texts
                .chain([attribute("http.response.status_code", Value::IntValue(record.status.into()))])
                .collect(),
            status: (record.status >= 500).then_some(failed),
            ..Default::default()
        };
        let mut queue = self.queue();
        if queue.len() < MAX_QUEUED {
            queue.push(ended);
        }
    }

    /// The body of an OTLP/HTTP request, which has the same form as `TracesData`.
    pub fn take_batch(&self, service: &str) -> Option<Vec<u8>> {
        let mut queue = self.queue();
        let count = Some(queue.len().min(MAX_BATCH)).filter(|count| *count > 0)?;
        let spans = queue.drain(..count).collect();
        drop(queue);
        let scope = InstrumentationScope {
            name: "legation".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let attributes = vec![attribute("service.name", Value::StringValue(service.into()))];
        let batch = otlp::ResourceSpans {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_spans: vec![otlp::ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
            ..Default::default()
        };
        Some(otlp::TracesData { resource_spans: vec![batch] }.encode_to_vec())
    }

    fn queue(&self) -> MutexGuard<'_, Vec<otlp::Span>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_is_read_back_and_a_damaged_one_is_not() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let span = Span {
                trace_id: random.u128(1..),
                id: random.u64(1..),
                parent: None,
                is_sampled: random.bool(),
                task_id: None,
            };
            let mut header = span.traceparent();
            assert_eq!(read_traceparent(&header), Some((span.trace_id, Some(span.id), span.is_sampled)));
            let place = random.usize(..header.len());
            header.replace_range(place..=place, random.choice(["", "+", "A", "é", "--"]).unwrap());
            assert_eq!(read_traceparent(&header), None, "{header}");
        }
    }
}
