//! Builds the snapshot that requests work on, and replaces it when a file or a source changes.

mod background;
mod expiry;
mod guard;
mod setup;
mod shared;
mod status;
mod supervisor;
mod swarmclaw;
mod traces;
mod watcher;

pub use guard::{CallGuard, Revocation};
pub use setup::Setup;
pub use shared::{SharedState, Snapshot};
pub use status::{SourceStatus, Status};
pub use supervisor::{Supervisor, WakeFlag};
pub use traces::export as export_traces;
