//! The file format's tables for approval and for expectations.

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalar::Within;
use crate::config::{Patterns, Secret};

/// An `[approvals.NAME]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `agents` and `approvers`")]
pub struct ApprovalEntry {
    /// The names and globs whose sends wait for a person.
    pub agents: Patterns,
    /// Whose sends those are; by default everyone's.
    #[serde(default = "Patterns::all")]
    pub callers: Patterns,
    /// The callers that may decide, by name. Nobody decides on their own send.
    pub approvers: Vec<String>,
    /// After this the send is rejected; by default 900.
    pub timeout_secs: Option<Within<1, 86_400>>,
    /// Gets `{"text": ...}` for each send that waits.
    pub notify_url: Option<Secret>,
}

/// An `[[expect]]` table.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `caller`, and `may` or `may_not`")]
pub struct ExpectEntry {
    pub caller: String,
    /// The agents that it must be able to send to.
    #[serde(default)]
    pub may: Patterns,
    /// Those whose tasks it must be able to read.
    #[serde(default)]
    pub may_read: Patterns,
    /// Those that it must not be able to call at all.
    #[serde(default)]
    pub may_not: Patterns,
}
