//! The thread that puts commits onto the disk, and moves them from the log to the file.
//!
//! The writer moves them when the log is full, and every private call waits for it. This leaves
//! it only the last moment's share.

use std::fs::File;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rusqlite::Connection;

use super::file;
use super::writer::Shared;
use crate::store::Unavailable;

const INTERVAL: Duration = Duration::from_millis(200);
/// A checkpoint takes several syncs, so it waits for this many pages, or for a pause in the writes.
const CHECKPOINT_PAGES: i64 = 1000;
const PAUSE: Duration = Duration::from_millis(500);

pub fn run(shared: &Shared, commits: &Receiver<()>) {
    let mut kept = None;
    let mut attempt = |step: fn(&Flusher) -> Result<(), Unavailable>| {
        let outcome = kept.take().map_or_else(|| Flusher::open(shared), Ok).and_then(|it| step(kept.insert(it)));
        // Nothing is lost by it, and the writer reports a disk that fails.
        if let Err(Unavailable(error)) = outcome {
            tracing::debug!(error, "cannot flush the state file");
        }
    };
    for () in commits {
        loop {
            std::thread::sleep(INTERVAL);
            attempt(Flusher::flush);
            if commits.recv_timeout(PAUSE).is_err() {
                break;
            }
        }
        attempt(Flusher::checkpoint);
    }
}

struct Flusher {
    connection: Connection,
    /// Kept through errors too: closing it would drop the locks that SQLite holds on the file.
    file: File,
}

impl Flusher {
    fn open(shared: &Shared) -> Result<Self, Unavailable> {
        Ok(Self { connection: shared.open(file::open_existing)?, file: File::open(&shared.settings.path)? })
    }

    fn flush(&self) -> Result<(), Unavailable> {
        // SQLite keeps no locks on the log, so it may be opened and closed.
        File::open(file::log_of(&self.connection))?.sync_data()?;
        let (_, written, moved): (bool, i64, i64) =
            self.connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.try_into())?;
        if written - moved < CHECKPOINT_PAGES { Ok(()) } else { self.checkpoint() }
    }

    fn checkpoint(&self) -> Result<(), Unavailable> {
        self.connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
        // SQLite syncs the file only if nothing was committed meanwhile.
        Ok(self.file.sync_data()?)
    }
}
