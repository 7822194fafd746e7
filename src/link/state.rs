//! What an operator is told of a link, at either end.

use chrono::{DateTime, Utc};

#[derive(Clone, Default)]
pub struct State {
    /// Set while it is up.
    pub since: Option<DateTime<Utc>>,
    /// Whether another proxy of the fleet holds it.
    pub is_elsewhere: bool,
    /// Why it last ended or could not be opened. It stays once the link is up again.
    pub last_error: Option<String>,
}

impl State {
    pub fn down(error: &str) -> Self {
        Self { last_error: Some(error.into()), ..Self::default() }
    }
}
