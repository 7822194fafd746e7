//! Builds the snapshot that requests work on, and replaces it when a file or a source changes.

mod chores;
mod lease;
mod live;
mod probe;
mod setup;
mod status;
mod supervisor;
mod swarmclaw;
mod traces;
mod watcher;

pub use lease::{Lease, Withdrawal};
pub use live::{Live, Snapshot};
pub use probe::{discover, probe};
pub use setup::Setup;
pub use status::{SourceStatus, Status};
pub use supervisor::{Doorbell, Supervisor};
pub use traces::export as export_traces;
