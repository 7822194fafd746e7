//! What the proxy reads from the model, which is the JSON of A2A 1.0.

pub mod answer;
pub mod id_map;
pub mod list_filter;
pub mod preview;
pub mod refs;
pub mod state;
pub mod task_update;
pub mod text;
pub mod timestamp;
