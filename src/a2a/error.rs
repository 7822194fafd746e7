//! Errors, in one shape whichever binding carries them.

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Binding;

const ERROR_INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
/// In an ErrorInfo's metadata: a code that only JSON-RPC has a place for.
const CODE_KEY: &str = "jsonRpcCode";

/// A JSON-RPC error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Code(pub i32);

/// Code, ErrorInfo reason in lower case, HTTP status and gRPC status, after A2A 1.0.1.
const DEFINED: [(Code, &str, u16, Rpc); 14] = [
    (Code::TASK_NOT_FOUND, "task_not_found", 404, Rpc::NOT_FOUND),
    (Code::TASK_NOT_CANCELABLE, "task_not_cancelable", 400, Rpc::FAILED_PRECONDITION),
    (Code::PUSH_NOTIFICATION_NOT_SUPPORTED, "push_notification_not_supported", 400, Rpc::FAILED_PRECONDITION),
    (Code::UNSUPPORTED_OPERATION, "unsupported_operation", 400, Rpc::FAILED_PRECONDITION),
    (Code::CONTENT_TYPE_NOT_SUPPORTED, "content_type_not_supported", 400, Rpc::INVALID_ARGUMENT),
    (Code(-32006), "invalid_agent_response", 500, Rpc::INTERNAL),
    (Code(-32007), "extended_agent_card_not_configured", 400, Rpc::FAILED_PRECONDITION),
    (Code(-32008), "extension_support_required", 400, Rpc::FAILED_PRECONDITION),
    (Code::VERSION_NOT_SUPPORTED, "version_not_supported", 400, Rpc::FAILED_PRECONDITION),
    (Code::INVALID_REQUEST, "invalid_request", 400, Rpc::INVALID_ARGUMENT),
    (Code::METHOD_NOT_FOUND, "method_not_found", 404, Rpc::UNIMPLEMENTED),
    (Code::INVALID_PARAMS, "invalid_params", 400, Rpc::INVALID_ARGUMENT),
    (Code::INTERNAL_ERROR, "internal_error", 500, Rpc::INTERNAL),
    (Code::PARSE_ERROR, "parse_error", 400, Rpc::INVALID_ARGUMENT),
];

impl Code {
    pub const TASK_NOT_FOUND: Self = Self(-32001);
    pub const TASK_NOT_CANCELABLE: Self = Self(-32002);
    pub const PUSH_NOTIFICATION_NOT_SUPPORTED: Self = Self(-32003);
    pub const UNSUPPORTED_OPERATION: Self = Self(-32004);
    pub const CONTENT_TYPE_NOT_SUPPORTED: Self = Self(-32005);
    pub const VERSION_NOT_SUPPORTED: Self = Self(-32009);
    pub const INVALID_REQUEST: Self = Self(-32600);
    pub const METHOD_NOT_FOUND: Self = Self(-32601);
    pub const INVALID_PARAMS: Self = Self(-32602);
    pub const INTERNAL_ERROR: Self = Self(-32603);
    pub const PARSE_ERROR: Self = Self(-32700);

    /// For a refusal that A2A has no code for. It and JSON-RPC claim those from -32000 down.
    pub const fn for_status(status: u16) -> Self {
        Self(-31_000 - status as i32)
    }

    pub fn status(self, binding: Binding) -> StatusCode {
        let status = match (self.own_status(), binding) {
            (Some(status), _) => status,
            (None, Binding::JsonRpc) if matches!(self, Self::PARSE_ERROR | Self::INVALID_REQUEST) => 400,
            (None, Binding::JsonRpc) => 200,
            (None, _) => self.definition().map_or(500, |(_, _, status, _)| status),
        };
        status.try_into().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn label(self) -> &'static str {
        self.definition().map_or("internal_error", |(_, reason, ..)| reason)
    }

    pub fn rpc(self) -> Rpc {
        match self.own_status() {
            Some(401) => Rpc::UNAUTHENTICATED,
            Some(403) => Rpc::PERMISSION_DENIED,
            Some(404) => Rpc::NOT_FOUND,
            Some(405 | 415) => Rpc::UNIMPLEMENTED,
            Some(408 | 504) => Rpc::DEADLINE_EXCEEDED,
            Some(413 | 429) => Rpc::RESOURCE_EXHAUSTED,
            Some(503) => Rpc::UNAVAILABLE,
            Some(400..500) => Rpc::INVALID_ARGUMENT,
            // Not UNAVAILABLE, which clients retry by themselves: the call may have run.
            Some(_) => Rpc::INTERNAL,
            None => self.definition().map_or(Rpc::INTERNAL, |(.., rpc)| rpc),
        }
    }

    /// Whether it proves that the agent did not take the call as one to run.
    pub fn is_wrong_version(self) -> bool {
        matches!(self, Self::METHOD_NOT_FOUND | Self::VERSION_NOT_SUPPORTED)
    }

    /// Whether it says that the request was turned down, and not that work on it failed.
    pub fn is_refusal(self) -> bool {
        self.definition().is_some_and(|(_, _, status, _)| status < 500)
    }

    fn own_status(self) -> Option<u16> {
        u16::try_from((-31_000_i32).saturating_sub(self.0)).ok().filter(|status| (400..600).contains(status))
    }

    fn definition(self) -> Option<(Self, &'static str, u16, Rpc)> {
        DEFINED.into_iter().find(|(code, ..)| *code == self)
    }
}

/// A `google.rpc.Code`, which gRPC sends as a number and HTTP+JSON as a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rpc(pub i32, pub &'static str);

impl Rpc {
    pub const INVALID_ARGUMENT: Self = Self(3, "INVALID_ARGUMENT");
    pub const DEADLINE_EXCEEDED: Self = Self(4, "DEADLINE_EXCEEDED");
    pub const NOT_FOUND: Self = Self(5, "NOT_FOUND");
    pub const PERMISSION_DENIED: Self = Self(7, "PERMISSION_DENIED");
    pub const RESOURCE_EXHAUSTED: Self = Self(8, "RESOURCE_EXHAUSTED");
    pub const FAILED_PRECONDITION: Self = Self(9, "FAILED_PRECONDITION");
    pub const UNIMPLEMENTED: Self = Self(12, "UNIMPLEMENTED");
    pub const INTERNAL: Self = Self(13, "INTERNAL");
    pub const UNAVAILABLE: Self = Self(14, "UNAVAILABLE");
    pub const UNAUTHENTICATED: Self = Self(16, "UNAUTHENTICATED");
}

/// A request or reply that breaks the protocol, or that the other side cannot express.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProtocolError {
    pub code: Code,
    pub message: String,
}

impl ProtocolError {
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Code::INVALID_PARAMS, message)
    }

    pub fn inexpressible(message: impl Into<String>) -> Self {
        Self::new(Code::UNSUPPORTED_OPERATION, message)
    }

    pub fn is_inexpressible(&self) -> bool {
        self.code == Code::UNSUPPORTED_OPERATION
    }
}

/// An error as a caller gets it, from an agent or from the proxy.
#[derive(Clone, Debug, Deserialize)]
pub struct Error {
    pub code: Code,
    #[serde(default, deserialize_with = "text_or_null")]
    pub message: String,
    /// In 1.0 a list of typed details, and in 0.3 anything.
    pub data: Option<Box<RawValue>>,
    /// The proxy's own: its data already says all that a JSON-RPC caller needs.
    #[serde(skip)]
    pub(super) is_own: bool,
    /// It came in no form of A2A's.
    #[serde(skip)]
    pub is_foreign: bool,
    /// The HTTP status that it came with, if that was not a success.
    #[serde(skip)]
    pub came_with: Option<StatusCode>,
}

impl Error {
    pub const A2A_DOMAIN: &'static str = "a2a-protocol.org";

    pub fn own(code: Code, message: String, reason: &str, domain: &str, metadata: Value) -> Self {
        Self { data: to_raw_value(&[info(reason, domain, metadata)]).ok(), is_own: true, ..Self::new(code, message) }
    }

    pub fn foreign(code: Code, message: String) -> Self {
        Self { is_foreign: true, ..Self::new(code, message) }
    }

    fn new(code: Code, message: String) -> Self {
        Self { code, message, data: None, is_own: false, is_foreign: false, came_with: None }
    }

    /// Where A2A does not know the code, only the agent's own status says what a client should do.
    pub fn status(&self, binding: Binding) -> StatusCode {
        self.came_with.filter(|_| self.code.definition().is_none()).unwrap_or_else(|| self.code.status(binding))
    }

    /// In upper case: the proxy's own, or else that of its code.
    pub fn reason(&self) -> String {
        let details =
            self.data.as_ref().filter(|_| self.is_own).and_then(|it| serde_json::from_str::<Value>(it.get()).ok());
        details.as_ref().and_then(|it| it[0]["reason"].as_str()).unwrap_or(self.code.label()).to_ascii_uppercase()
    }

    /// From a binding without JSON-RPC codes. `otherwise` holds if the details name none.
    pub(super) fn from_details(message: String, details: &[Box<RawValue>], otherwise: Code) -> Self {
        let code = details.iter().find_map(|detail| named_code(detail)).unwrap_or(otherwise);
        Self { data: to_raw_value(details).ok().filter(|_| !details.is_empty()), ..Self::new(code, message) }
    }

    /// Its data as 1.0 details, led by an ErrorInfo from which a client can tell the code.
    pub(super) fn details(&self) -> Vec<Box<RawValue>> {
        let is_typed = |detail: &RawValue| serde_json::from_str::<Detail>(detail.get()).is_ok();
        let listed = |data: &RawValue| serde_json::from_str::<Vec<Box<RawValue>>>(data.get()).ok();
        let wrapped = |data: &RawValue| {
            RawValue::from_string(format!(r#"{{"@type":"type.googleapis.com/google.protobuf.Value","value":{data}}}"#))
        };
        let mut details = self.data.as_deref().map_or_else(Vec::new, |data| {
            listed(data)
                .filter(|list| list.iter().all(|it| is_typed(it)))
                .unwrap_or_else(|| wrapped(data).into_iter().collect())
        });
        let named = details.iter().find_map(|detail| named_code(detail));
        if named != Some(self.code) && self.code.own_status().is_none() {
            let lead = match self.code.definition() {
                Some((_, reason, ..)) => info(&reason.to_ascii_uppercase(), Self::A2A_DOMAIN, json!({})),
                None => info("INTERNAL_ERROR", Self::A2A_DOMAIN, json!({ CODE_KEY: self.code.0.to_string() })),
            };
            details.splice(..0, to_raw_value(&lead));
        }
        details
    }
}

/// The fields of an ErrorInfo. Other details have only the first.
#[derive(Deserialize)]
pub(super) struct Detail {
    #[serde(rename = "@type")]
    pub type_url: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub domain: String,
    #[serde(default)]
    pub metadata: serde_json::Map<String, Value>,
}

impl Detail {
    pub fn is_info(type_url: &str) -> bool {
        type_url == ERROR_INFO
    }
}

pub(super) fn info(reason: &str, domain: &str, metadata: Value) -> Value {
    json!({ "@type": ERROR_INFO, "reason": reason, "domain": domain, "metadata": metadata })
}

fn named_code(detail: &RawValue) -> Option<Code> {
    let info = serde_json::from_str::<Detail>(detail.get()).ok().filter(|it| it.domain == Error::A2A_DOMAIN)?;
    let carried = info.metadata.get(CODE_KEY).and_then(|code| code.as_str()?.parse().ok()).map(Code);
    carried.or_else(|| {
        DEFINED.into_iter().find(|(_, reason, ..)| reason.eq_ignore_ascii_case(&info.reason)).map(|(code, ..)| code)
    })
}

fn text_or_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
