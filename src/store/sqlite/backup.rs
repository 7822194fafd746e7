//! Copies the state file, and puts a copy back without undoing what has been forbidden since.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, Result, params};
use tempfile::{NamedTempFile, TempPath};

use super::batch::Batch;
use super::file::{self, Format};
use super::journal::Journals;
use super::{migration, pairings, queries};
use crate::config::StateSettings;
use crate::store::tasks::is_rival;
use crate::store::{Context, ContextKey, Found, Migration, RepeatBy, TaskId, Unavailable};

/// The tables that are taken from the present state, and how.
const CARRIED: &str = "
    DELETE FROM pairings; INSERT INTO pairings SELECT * FROM present.pairings;
    INSERT OR REPLACE INTO stops SELECT * FROM present.stops;
    INSERT OR REPLACE INTO counts SELECT * FROM present.counts;
    DELETE FROM entries WHERE log IN (SELECT log FROM present.entries); INSERT INTO entries SELECT * FROM present.entries;";

/// Any may have been sent since the copy was made. So each is left to a process that is not there, and fails.
const CUT_OFF_HOLDS: &str = "UPDATE holds SET record = json_set(record, '$.stage', json_object('Sending', 'restored'))";

pub struct Restored {
    /// Where the state that was there is now.
    pub set_aside: Option<PathBuf>,
    /// How many of its tasks the copy lacks, or else why nothing could be carried over from it.
    pub later_tasks: Result<usize, Unavailable>,
    /// How many of the copy's pairings are gone.
    pub revoked: usize,
}

/// It reads one snapshot, so it neither waits for a proxy's writes nor delays them.
pub fn back_up(settings: &StateSettings, to: &Path) -> Result<(), Unavailable> {
    if !settings.path.exists() {
        return Err(Unavailable(format!("there is no {} yet", settings.path.display())));
    }
    if to.exists() && !is_backup(&at(settings, to)) {
        return Err(Unavailable(format!("{} is there, and is no backup; name another file", to.display())));
    }
    Ok(copy(&settings.path, to)?.persist(to).map_err(|error| error.error)?)
}

/// No process may have the state open.
pub fn restore(settings: &StateSettings, from: &Path, migration: &Migration) -> Result<Restored, Unavailable> {
    let (path, unusable) = (&settings.path, |why| Unavailable(format!("{} is no backup: {why}", from.display())));
    from.metadata().map_err(|error| unusable(error.into()))?;
    if file::verify(&at(settings, from)).map_err(unusable)? == Format::Empty {
        return Err(unusable(Unavailable("it is empty".into())));
    }
    refuse_if_in_use(path)?;
    let restored = copy(from, path)?;
    migration::run(&at(settings, &restored), migration)?;
    let mut connection = file::open_existing(&restored)?;
    let paired = |connection: &_| pairings::all(connection, None).map(|all| all.unwrap_or_default().1);
    let (before, later_tasks) = (paired(&connection)?, carry_over(&mut connection, settings, migration));
    if later_tasks.is_err() {
        connection.execute_batch("DELETE FROM pairings")?;
    }
    connection.execute_batch(CUT_OFF_HOLDS)?;
    let kept = HashSet::<_>::from_iter(paired(&connection)?.into_iter().map(|it| it.id));
    let revoked = before.iter().filter(|it| !kept.contains(&it.id)).count();
    connection.execute("UPDATE counters SET pairings_version = random(), config = ?", [&settings.config_name])?;
    drop(connection);

    let aside = path.with_added_extension(chrono::Utc::now().format("before-%Y%m%dT%H%M%S%.3f").to_string());
    let set_aside = path.exists().then_some(aside.clone());
    // A log that stayed would be applied to the copy.
    for suffix in ["-wal", "-shm", ""] {
        let [old, new] =
            [path, &aside].map(|it| PathBuf::from_iter([[it.as_os_str(), suffix.as_ref()].join("".as_ref())]));
        old.exists().then(|| fs::rename(old, new)).transpose()?;
    }
    restored.persist(path).map_err(|error| error.error)?;
    Ok(Restored { set_aside, later_tasks, revoked })
}

/// A state that a proxy has used keeps a log, and a copy does not.
fn is_backup(file: &StateSettings) -> bool {
    let Ok(connection) = file::open_for_reading(&file.path) else { return false };
    let mode = connection.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0));
    file::format(&connection, file).is_ok() && mode.is_ok_and(|mode| mode != "wal")
}

/// For a copy, which may have been made under any config.
fn at(settings: &StateSettings, path: &Path) -> StateSettings {
    StateSettings { path: path.into(), is_default_path: false, ..settings.clone() }
}

/// To a new file in the folder of `beside`, which only its owner can read.
fn copy(from: &Path, beside: &Path) -> Result<TempPath, Unavailable> {
    let copy = NamedTempFile::new_in(std::path::absolute(beside)?.parent().unwrap_or(beside));
    let copy = copy.map_err(|error| Unavailable(format!("cannot write {}: {}", beside.display(), error.kind())))?;
    file::open_for_reading(from)?.execute("VACUUM INTO ?", [copy.path().to_string_lossy()])?;
    copy.as_file().sync_all()?;
    Ok(copy.into_temp_path())
}

fn refuse_if_in_use(path: &Path) -> Result<(), Unavailable> {
    let Ok(connection) = file::open_existing(path) else { return Ok(()) };
    match connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            Err(Unavailable("a proxy has the state open; end it first".into()))
        }
        _ => Ok(()),
    }
}

/// All of it or nothing. Returns how many tasks stay behind.
fn carry_over(
    restored: &mut Connection,
    settings: &StateSettings,
    migration: &Migration,
) -> Result<usize, Unavailable> {
    match file::verify(settings)? {
        Format::Empty => return Err(Unavailable("there is none".into())),
        Format::Previous => migration::run(settings, migration)?,
        Format::Present => {}
    }
    let (present, journals) = (file::open_for_reading(&settings.path)?, Journals::new());
    journals.catch_up(&present)?;
    restored.execute("ATTACH ? AS present", [settings.path.to_string_lossy()])?;
    let transaction = restored.transaction()?;
    transaction.execute_batch(CARRIED)?;
    let later_tasks = Batch::offline(&transaction, |batch| {
        carry_contexts(&present, &journals, batch)?;
        let later_tasks = carry_tasks(&present, &journals, batch)?;
        let sql = "SELECT key FROM main.webhooks WHERE key NOT IN (SELECT key FROM present.webhooks)
                       AND account IN (SELECT name FROM present.accounts)";
        batch.rows::<(String,)>(sql, [])?.iter().try_for_each(|(key,)| batch.drop_webhook(key))?;
        Ok(later_tasks)
    })?;
    transaction.commit()?;
    Ok(later_tasks)
}

/// The agent remembers a conversation that began after the copy, and whose it is.
fn carry_contexts(present: &Connection, journals: &Journals, batch: &mut Batch<'_>) -> Result<()> {
    let mut keys = present.prepare("SELECT DISTINCT digest FROM contexts WHERE is_owner")?;
    for key in keys.query_map(params![], |row| row.get(0).map(ContextKey))? {
        let key = [key?];
        let (now, then) = (queries::find(present, journals, &[], &key)?.contexts, find(batch, &[], &key)?.contexts);
        let has = |owners: &[Context], holder| owners.iter().any(|it| it.holder == holder);
        for former in then.iter().filter(|it| !has(&now, it.holder.clone())) {
            batch.disown_context(&former.holder, former.key, usize::MAX)?;
        }
        for owner in now.iter().filter(|it| !has(&then, it.holder.clone())) {
            batch.own_context(&owner.holder, owner.key, owner.messages.first().copied())?;
        }
    }
    Ok(())
}

/// An id that has passed to another owner stays out of its former one's reach, and a repeat still does not run.
fn carry_tasks(present: &Connection, journals: &Journals, batch: &mut Batch<'_>) -> Result<usize> {
    let mut later = 0;
    queries::each_task(present, |task| {
        let then = find(batch, std::slice::from_ref(&task.id), &[])?.tasks;
        later += usize::from(!task.holder.is_apart() && then.iter().all(|it| it.holder != task.holder));
        for rival in then.iter().filter(|it| is_rival(&task.holder, &it.holder) && !it.holder.is_apart()) {
            batch.drop_task(&rival.holder, &rival.id)?;
        }
        if RepeatBy::of(&task.holder.agent).is_some() || task.holder.agent.ends_with("/executeTask") {
            batch.put_task(&task)?;
            let result = queries::result(present, journals, &task.holder, &task.id)?;
            result.map_or(Ok(()), |result| batch.put_result(&task.holder, &task.id, &result))?;
        }
        Ok(())
    })?;
    Ok(later)
}

/// In the copy. No other reader can see that, so what the batch has written may count as committed.
fn find(batch: &Batch<'_>, ids: &[TaskId], keys: &[ContextKey]) -> Result<Found> {
    batch.journals.note_commit();
    queries::find(batch.connection, batch.journals, ids, keys)
}
