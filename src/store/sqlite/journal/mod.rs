//! Finds tasks and contexts by the digests of their ids.
//!
//! Digests are random, so each one that went into an index at once would dirty a page of its own. Instead the newest
//! rows of a table are its journal: a commit only appends them, and a set in memory finds them until they have been
//! merged into the index, many to a page. That set only spares a scan, so a crash loses nothing with it.

mod filter;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Mutex, MutexGuard, PoisonError};

use filter::Filter;
use rusqlite::{Connection, Result, params};
use smallvec::SmallVec;

/// A journal is merged once it is an eighth of its table, and so has several rows for each page of the index.
const MIN_ROWS: i64 = 1 << 10;
/// Their set takes about 3 MiB.
const MAX_ROWS: i64 = 1 << 17;
/// Few enough that a write never waits long behind them, and more than a transaction adds.
const ROWS_PER_STEP: usize = 2048;
/// Reading is that much quicker.
const FILTERED_PER_STEP: usize = 8 * ROWS_PER_STEP;

/// A row's digest and its number. No number is used twice.
type Entry = (i32, i64);
/// Of the rows that may have a digest. Whoever reads them has to compare their ids.
pub type Numbers = SmallVec<[i64; 2]>;

pub struct Journals {
    pub tasks: Journal,
    pub contexts: Journal,
}

pub struct Journal {
    sql: Statements,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Has every row after `merged` and up to `committed`, and those that the open transaction adds.
    entries: BTreeSet<Entry>,
    merged: i64,
    committed: i64,
    merge: Option<Merge>,
    /// Of the index and the entries together.
    filter: Option<Filter>,
    transaction: Option<Transaction>,
}

#[derive(Clone, Copy)]
struct Merge {
    through: i64,
    done: Entry,
}

#[derive(Default)]
struct Transaction {
    added: i64,
    dropped: Vec<Entry>,
}

/// What memory knows of a digest. It has to be made before its reader's snapshot begins, which then cannot be older.
pub struct Lookup<'a> {
    sql: &'a Statements,
    digest: i32,
    known: Numbers,
    through: i64,
}

struct Statements {
    marks: String,
    rows_after: String,
    find: String,
    find_indexed: String,
    count: String,
    indexed_from: String,
    index: String,
    unindex: String,
    mark_merged: String,
    mark_dropped: String,
}

impl Journals {
    pub fn new() -> Self {
        Self {
            tasks: Journal::new("tasks", "digest", "task_ids"),
            contexts: Journal::new("contexts", "digest >> 32", "context_ids"),
        }
    }

    /// Learns of the rows that other processes have added or merged.
    pub fn catch_up(&self, connection: &Connection) -> Result<()> {
        self.each().try_for_each(|journal| journal.catch_up(connection))
    }

    /// For a transaction that has just taken the write lock.
    pub fn begin(&self, connection: &Connection) -> Result<()> {
        for mut state in self.each().map(Journal::state) {
            // The last one was rolled back, perhaps with a step of the merge.
            if state.transaction.replace(Transaction::default()).is_some() {
                state.merge = None;
            }
        }
        self.catch_up(connection)
    }

    pub fn note_commit(&self) {
        for mut state in self.each().map(Journal::state) {
            let Transaction { added, dropped, .. } = state.transaction.take().unwrap_or_default();
            state.committed += added;
            dropped.iter().for_each(|entry| _ = state.entries.remove(entry));
        }
    }

    pub fn need_upkeep(&self) -> bool {
        self.each().map(Journal::state).any(|state| state.needs_merging() || state.needs_filtering())
    }

    /// Takes a transaction of its own. A step that is repeated after a crash changes nothing.
    pub fn upkeep(&self, connection: &Connection) -> Result<()> {
        self.each()
            .try_for_each(|journal| journal.merge_some(connection).and_then(|()| journal.filter_some(connection)))
    }

    fn each(&self) -> impl Iterator<Item = &Journal> {
        [&self.tasks, &self.contexts].into_iter()
    }
}

impl Journal {
    fn new(table: &str, digest: &str, index: &str) -> Self {
        let (marks, find_indexed) =
            (format!("FROM journals WHERE name = '{table}'"), format!("SELECT number FROM {index} WHERE digest = ?1"));
        let sql = Statements {
            marks: format!("SELECT merged, dropped {marks}"),
            rows_after: format!("SELECT {digest}, number FROM {table} WHERE number > ? ORDER BY number"),
            find: format!(
                "{find_indexed} UNION ALL
                 SELECT number FROM {table} WHERE number > max(?2, (SELECT merged {marks})) AND {digest} = ?1"
            ),
            find_indexed,
            count: format!("SELECT count(*) FROM {index}"),
            indexed_from: format!("SELECT digest FROM {index} WHERE digest >= ? ORDER BY digest"),
            index: format!("INSERT OR IGNORE INTO {index} VALUES (?, ?)"),
            unindex: format!("DELETE FROM {index} WHERE digest = ? AND number = ?"),
            mark_merged: format!("UPDATE journals SET merged = max(merged, ?) WHERE name = '{table}'"),
            mark_dropped: format!("UPDATE journals SET dropped = ?1 WHERE name = '{table}' AND dropped < ?1"),
        };
        Self { sql, state: Mutex::default() }
    }

    /// For a reader.
    pub fn lookup(&self, digest: i32) -> Lookup<'_> {
        let state = self.state();
        Lookup { sql: &self.sql, digest, known: state.numbers(digest), through: state.committed }
    }

    /// For the open transaction, which has no row to scan for.
    pub fn find(&self, connection: &Connection, digest: i32) -> Result<Numbers> {
        let known = Some(self.state()).filter(|state| state.may_have(digest)).map(|state| state.numbers(digest));
        known.map_or(Ok(Numbers::new()), |known| with_found(known, connection, &self.sql.find_indexed, [digest]))
    }

    /// Gives the number of a row that is about to be inserted.
    pub fn add(&self, digest: i32) -> i64 {
        let mut state = self.state();
        state.open().added += 1;
        let number = state.committed + state.open().added;
        state.insert((digest, number));
        number
    }

    /// For a row that has been deleted.
    pub fn remove(&self, connection: &Connection, digest: i32, number: i64) -> Result<()> {
        self.state().open().dropped.push((digest, number));
        connection.prepare_cached(&self.sql.unindex)?.execute(params![digest, number])?;
        connection.prepare_cached(&self.sql.mark_dropped)?.execute([number]).map(drop)
    }

    fn catch_up(&self, connection: &Connection) -> Result<()> {
        let marks = connection.prepare_cached(&self.sql.marks)?.query_row([], |row| row.try_into())?;
        let ((merged, dropped), mut state): ((i64, i64), _) = (marks, self.state());
        if merged > state.merged {
            state.entries.retain(|(_, number)| *number > merged);
            // Another process has indexed rows that this one has never seen.
            if merged > state.committed {
                state.filter = None;
            }
            (state.merged, state.committed) = (merged, state.committed.max(merged));
        }
        for entry in
            connection.prepare_cached(&self.sql.rows_after)?.query_map([state.committed], |row| row.try_into())?
        {
            let entry: Entry = entry?;
            state.insert(entry);
            state.committed = entry.1;
        }
        state.committed = state.committed.max(dropped);
        Ok(())
    }

    fn merge_some(&self, connection: &Connection) -> Result<()> {
        let state = self.state();
        if !state.needs_merging() {
            return Ok(());
        }
        let Merge { through, done } = state.merge.unwrap_or(Merge { through: state.committed, done: (i32::MIN, 0) });
        let next = state.entries.range((Excluded(done), Unbounded)).filter(|(_, number)| *number <= through);
        let step = Vec::from_iter(next.take(ROWS_PER_STEP).copied());
        drop(state);
        let mut index = connection.prepare_cached(&self.sql.index)?;
        step.iter().try_for_each(|entry| index.execute(*entry).map(drop))?;
        self.state().merge = step.get(ROWS_PER_STEP - 1).map(|&done| Merge { through, done });
        if step.len() < ROWS_PER_STEP {
            connection.prepare_cached(&self.sql.mark_merged)?.execute([through])?;
        }
        Ok(())
    }

    fn filter_some(&self, connection: &Connection) -> Result<()> {
        if self.state().filter.as_ref().is_none_or(Filter::is_crowded) {
            let indexed: u32 = connection.prepare_cached(&self.sql.count)?.query_row([], |row| row.get(0))?;
            let mut state = self.state();
            let mut filter = Filter::for_about(indexed as usize + state.entries.len());
            state.entries.iter().for_each(|(digest, _)| filter.insert(*digest));
            state.filter = Some(filter);
        }
        let Some(first) = self.state().filter.as_ref().and_then(|filter| filter.unfilled) else { return Ok(()) };
        let mut indexed = connection.prepare_cached(&self.sql.indexed_from)?;
        let digests = indexed.query_map([first], |row| row.get(0))?.take(FILTERED_PER_STEP);
        let digests: Vec<i32> = digests.collect::<Result<_>>()?;
        if let Some(filter) = &mut self.state().filter {
            digests.iter().for_each(|digest| filter.insert(*digest));
            filter.unfilled = digests.get(FILTERED_PER_STEP - 1).and_then(|last| last.checked_add(1));
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn insert(&mut self, entry: Entry) {
        self.entries.insert(entry);
        self.filter.iter_mut().for_each(|filter| filter.insert(entry.0));
    }

    fn may_have(&self, digest: i32) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.may_have(digest))
    }

    fn needs_filtering(&self) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.unfilled.is_some() || filter.is_crowded())
    }

    fn numbers(&self, digest: i32) -> Numbers {
        self.entries.range((digest, 0)..).take_while(|(it, _)| *it == digest).map(|(_, number)| *number).collect()
    }

    fn needs_merging(&self) -> bool {
        self.merge.is_some() || self.committed - self.merged >= (self.merged / 8).clamp(MIN_ROWS, MAX_ROWS)
    }

    fn open(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_default()
    }
}

impl Lookup<'_> {
    pub fn numbers(&self, snapshot: &Connection) -> Result<Numbers> {
        with_found(self.known.clone(), snapshot, &self.sql.find, params![self.digest, self.through])
    }
}

/// During a merge a row is in both memory and the index.
fn with_found(
    mut numbers: Numbers,
    connection: &Connection,
    sql: &str,
    values: impl rusqlite::Params,
) -> Result<Numbers> {
    for number in connection.prepare_cached(sql)?.query_map(values, |row| row.get(0))? {
        numbers.push(number?);
    }
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}
