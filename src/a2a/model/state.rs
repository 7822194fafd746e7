//! A task's state, under every name that it has.

use crate::a2a::json::{Json, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(usize);

/// The 1.0 and 0.3 names as JSON, at the index of the 1.0 number.
const NAMES: [(&str, &str); 9] = [
    (r#""TASK_STATE_UNSPECIFIED""#, r#""unknown""#),
    (r#""TASK_STATE_SUBMITTED""#, r#""submitted""#),
    (r#""TASK_STATE_WORKING""#, r#""working""#),
    (r#""TASK_STATE_COMPLETED""#, r#""completed""#),
    (r#""TASK_STATE_FAILED""#, r#""failed""#),
    (r#""TASK_STATE_CANCELED""#, r#""canceled""#),
    (r#""TASK_STATE_INPUT_REQUIRED""#, r#""input-required""#),
    (r#""TASK_STATE_REJECTED""#, r#""rejected""#),
    (r#""TASK_STATE_AUTH_REQUIRED""#, r#""auth-required""#),
];

impl State {
    /// ProtoJSON leaves it out.
    pub const UNSPECIFIED: Self = Self(0);
    pub const SUBMITTED: Self = Self(1);
    pub const WORKING: Self = Self(2);
    pub const COMPLETED: Self = Self(3);
    pub const FAILED: Self = Self(4);
    pub const CANCELED: Self = Self(5);
    pub const REJECTED: Self = Self(7);

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..NAMES.len()).map(Self)
    }

    pub fn numbered(number: u8) -> Option<Self> {
        Some(Self(number.into())).filter(|state| state.0 < NAMES.len())
    }

    pub fn number(self) -> u8 {
        self.0 as u8
    }

    pub fn read(name: &Json<'_>) -> Option<Self> {
        match name.leaf()? {
            r#""cancelled""# | r#""TASK_STATE_CANCELLED""# => Some(Self::CANCELED),
            name => {
                let named = NAMES.iter().position(|(v1, v03)| name == *v1 || name == *v03);
                named.map(Self).or_else(|| Self::numbered(name.parse().ok()?))
            }
        }
    }

    /// Also as the enums of other languages print it, such as `TaskState.completed`, or by a plain synonym.
    pub fn guess(name: &Json<'_>) -> Option<Self> {
        let letters = |name: &str| name.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphabetic(), "");
        Self::read(name).or_else(|| {
            let name = letters(&name.as_str().filter(|name| name.len() < 64)?);
            let name = match name.trim_start_matches("taskstate") {
                "unspecified" => "unknown",
                "pending" | "queued" => "submitted",
                "running" | "inprogress" | "processing" => "working",
                "complete" | "done" | "success" | "succeeded" => "completed",
                "error" | "failure" => "failed",
                "cancelled" => "canceled",
                name => name,
            };
            Self::all().find(|state| letters(state.label()) == name)
        })
    }

    /// Of a task or a status update.
    pub fn of(holder: &Object<'_>) -> Option<Self> {
        Self::guess(holder.object("status")?.get("state")?)
    }

    pub fn is_terminal(self) -> bool {
        matches!(self.0, 3 | 4 | 5 | 7)
    }

    /// Whether the task waits for its caller.
    pub fn is_interrupted(self) -> bool {
        matches!(self.0, 6 | 8)
    }

    pub fn is_settled(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }

    /// As people read it, such as `input-required`.
    pub fn label(self) -> &'static str {
        let quoted = NAMES[self.0].1;
        &quoted[1..quoted.len() - 1]
    }

    pub fn v1_name(self) -> Json<'static> {
        Json::raw(NAMES[self.0].0)
    }

    pub fn v03_name(self) -> Json<'static> {
        Json::raw(NAMES[self.0].1)
    }
}
