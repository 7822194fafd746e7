//! The chat front: each agent as a model of OpenAI's API.

mod completions;
mod models;
mod output;

pub use completions::answer as complete;
pub use models::answer as models;
