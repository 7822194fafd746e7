//! OpenAI's chat completions, with an agent in the place of a model.

mod reply;
mod request;

pub use reply::{Completion, DONE, error_body, link_file};
pub use request::{Request, Transcript};
