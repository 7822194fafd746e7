//! Opens the state file, and refuses one that it must not touch.

use std::fs::OpenOptions;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::config::StateSettings;
use crate::store::Unavailable;
use crate::telemetry::printable;

/// "LGTN".
const APPLICATION_ID: i64 = 0x4c47_544e;
const SCHEMA_VERSION: i64 = 3;
/// How long another program's lock may hold up a call.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Empty,
    /// Version 2, which `migration.rs` reads.
    Previous,
    Present,
}

/// Reads the whole file, and writes nothing. A file that is not there yet is fine.
pub fn verify(settings: &StateSettings) -> Result<Format, Unavailable> {
    if !settings.path.exists() {
        return Ok(Format::Empty);
    }
    let connection = open_for_reading(&settings.path)?;
    let format = format(&connection, settings)?;
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(format),
        _ => Err(Unavailable("it is damaged".into())),
    }
}

pub fn open_for_reading(path: &Path) -> Result<Connection, Unavailable> {
    open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

pub fn open_existing(path: &Path) -> Result<Connection, Unavailable> {
    open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
}

fn open(path: &Path, access: OpenFlags) -> Result<Connection, Unavailable> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}

pub fn open_for_writing(settings: &StateSettings) -> Result<Connection, Unavailable> {
    // It says who asked which agent what, and when. An existing file is not opened here: closing
    // it again would drop the locks that SQLite holds on it.
    if !settings.path.exists() {
        OpenOptions::new().append(true).create(true).mode(0o600).open(&settings.path)?;
    }
    let mut connection = open_existing(&settings.path)?;
    format(&connection, settings)?;
    // NORMAL survives the end of the process. Only the machine's can lose the last moments.
    // Small pages, since each record dirties two. A long log, since calls wait while the writer empties it.
    connection.execute_batch(
        "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 16000; PRAGMA journal_size_limit = 67108864",
    )?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if format(&transaction, settings)? == Format::Empty {
        create_tables(&transaction, settings)?;
    }
    transaction.commit()?;
    let page_bytes: i64 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
    connection.pragma_update(None, "max_page_count", (settings.max_bytes as i64 / page_bytes).max(1))?;
    Ok(connection)
}

pub fn create_tables(connection: &Connection, settings: &StateSettings) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.execute("INSERT INTO counters VALUES (random(), ?)", [&settings.config_name])?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", SCHEMA_VERSION)
}

pub fn format(connection: &Connection, settings: &StateSettings) -> Result<Format, Unavailable> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    let tables: i64 = connection.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
    match (number("application_id")?, number("user_version")?) {
        (APPLICATION_ID, SCHEMA_VERSION) => check_config(connection, settings).map(|()| Format::Present),
        (APPLICATION_ID, 2) => Ok(Format::Previous),
        (APPLICATION_ID, version) => Err(Unavailable(format!(
            "its format is version {version}, and this legation reads versions 2 and {SCHEMA_VERSION}"
        ))),
        (0, 0) if tables == 0 => Ok(Format::Empty),
        _ => Err(Unavailable("it belongs to another program".into())),
    }
}

/// Two configs in one folder would otherwise admit each other's paired tokens.
fn check_config(connection: &Connection, settings: &StateSettings) -> Result<(), Unavailable> {
    let config: String = connection.query_row("SELECT config FROM counters", [], |row| row.get(0))?;
    if settings.is_default_path && config != settings.config_name {
        let advice = "set `state.path` to a file of this config's own, or to this file if that config was renamed";
        return Err(Unavailable(format!("it belongs to the config {}; {advice}", printable(&config))));
    }
    Ok(())
}

/// Tells a file from another that has taken its place. `None` if there is none.
pub fn identify(path: &Path, connection: &Connection) -> Option<[(u64, u64); 2]> {
    let identify = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    Some([identify(path)?, identify(&log_of(connection))?])
}

pub fn used_bytes(connection: &Connection) -> rusqlite::Result<usize> {
    let number = |pragma| connection.prepare_cached(pragma)?.query_row([], |row| row.get::<_, i64>(0));
    Ok(((number("PRAGMA page_count")? - number("PRAGMA freelist_count")?) * number("PRAGMA page_size")?) as usize)
}

pub fn log_of(connection: &Connection) -> PathBuf {
    format!("{}-wal", connection.path().unwrap_or_default()).into()
}

impl From<rusqlite::Error> for Unavailable {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for Unavailable {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn a_change_to_the_schema_needs_a_new_version_and_a_migration() {
        let statements = include_str!("schema.sql").lines().filter_map(|line| line.split("--").next());
        let digest = Sha256::digest(statements.collect::<String>().replace(' ', ""));
        assert_eq!((SCHEMA_VERSION, &*hex::encode(&digest[..8])), (3, "27a914aec12154d0"));
    }
}
