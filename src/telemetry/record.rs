//! What is known about one request, gathered as it goes and logged once at its end.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::Span;

/// Names a request in the log, in its reply and to the agent.
#[derive(Clone, Copy)]
pub struct RequestId {
    bytes: [u8; 8],
    digits: [u8; 16],
}

impl RequestId {
    pub fn random() -> Self {
        let (bytes, mut digits) = (fastrand::u64(..).to_be_bytes(), [0; 16]);
        hex::encode_to_slice(bytes, &mut digits).expect("8 bytes make 16 digits");
        Self { bytes, digits }
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.bytes
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.digits
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.digits).expect("hex digits are ASCII")
    }
}

/// Holds no token, path or message text, so none can reach the log.
pub struct AccessRecord {
    pub id: RequestId,
    pub started: Instant,
    pub client: IpAddr,
    pub caller: Option<Arc<str>>,
    /// The first bytes of the SHA-256 of the token that was presented.
    pub token_fingerprint: Option<[u8; 4]>,
    pub agent: Option<Arc<str>>,
    pub operation: &'static str,
    pub status: u16,
    /// The task that the call named or was answered with, and its state as last seen.
    pub task_id: Option<Arc<str>>,
    pub state: Option<&'static str>,
    /// It is a send that may have reached its agent.
    pub was_sent: bool,
    /// Why the proxy refused the request or ended its stream.
    pub refusal: Option<&'static str>,
    /// For the operator alone: it may name upstream addresses.
    pub detail: Option<String>,
    /// For a call, while traces are on.
    pub span: Option<Box<Span>>,
}

impl AccessRecord {
    /// nginx's status for a caller that left before the reply.
    const CALLER_LEFT: u16 = 499;

    pub fn begin(client: IpAddr) -> Self {
        Self {
            id: RequestId::random(),
            started: Instant::now(),
            client,
            caller: None,
            token_fingerprint: None,
            agent: None,
            operation: "none",
            status: Self::CALLER_LEFT,
            task_id: None,
            state: None,
            was_sent: false,
            refusal: None,
            detail: None,
            span: None,
        }
    }

    pub fn log(&self) {
        tracing::info!(
            request_id = %self.id.as_str(),
            client = %self.client,
            caller = self.caller.as_deref(),
            token = self.token_fingerprint.map(hex::encode).map(tracing::field::display),
            agent = self.agent.as_deref(),
            operation = %self.operation,
            status = self.status,
            task_id = self.task_id.as_deref(),
            state = self.state.map(tracing::field::display),
            duration_ms = self.started.elapsed().as_micros() as f64 / 1000.0,
            refusal = self.refusal.map(tracing::field::display),
            detail = self.detail.as_deref(),
            "request"
        );
    }
}
