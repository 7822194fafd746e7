//! Builds the snapshot that requests work on, and replaces it when a file or a source changes.

mod chores;
mod lease;
mod live;
mod setup;
mod status;
mod supervisor;
mod watcher;

pub use lease::{Lease, Withdrawal};
pub use live::{Live, Snapshot};
pub use setup::Setup;
pub use status::status;
pub use supervisor::{Doorbell, Supervisor};
