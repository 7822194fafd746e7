//! Errors that the protocol defines.

use serde_json::{Value, json};

/// A JSON-RPC error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const PARSE_ERROR: Self = Self(-32700);
    pub const INVALID_REQUEST: Self = Self(-32600);
    pub const METHOD_NOT_FOUND: Self = Self(-32601);
    pub const INVALID_PARAMS: Self = Self(-32602);
    pub const VERSION_NOT_SUPPORTED: Self = Self(-32009);
}

/// A request or reply that breaks the protocol.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    pub message: String,
}

impl Fault {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Code::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Code::INVALID_PARAMS, message)
    }
}

/// The `google.rpc.ErrorInfo` by which 1.0 clients tell errors apart.
pub struct ErrorInfo<'a> {
    pub reason: String,
    pub domain: &'a str,
    pub request_id: &'a str,
}

impl ErrorInfo<'_> {
    pub const A2A_DOMAIN: &'static str = "a2a-protocol.org";

    pub fn to_json(&self) -> Value {
        json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": self.reason,
            "domain": self.domain,
            "metadata": { "requestId": self.request_id },
        })
    }
}
