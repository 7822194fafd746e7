//! Builds the snapshot that requests work on, and replaces it when a file or a source changes.

mod background;
mod expiry;
mod figures;
mod guard;
mod link_status;
mod outcome;
mod send_log;
mod setup;
mod shared;
mod status;
mod stops;
mod supervisor;
mod swarmclaw;
mod traces;
mod watcher;

pub use figures::{Figures, QuotaStatus, TokenStatus};
pub use guard::{CallGuard, Revocation};
pub use link_status::LinkStatus;
pub use outcome::CallOutcome;
pub use send_log::SendLog;
pub use setup::Setup;
pub use shared::{Epoch, SharedState, Snapshot};
pub use status::{SourceStatus, Status};
pub use stops::Stopped;
pub use supervisor::{Supervisor, WakeFlag};
pub use traces::export as export_traces;
