//! The SQL for counts, the history's entries, stops and held sends.

use rusqlite::{Connection, Result, params};

use super::batch::Batch;
use crate::store::backend::{Count, Log, Table};

impl Batch<'_> {
    pub fn is_below(&self, Count { group, name, .. }: &Count, limit: i64) -> Result<bool> {
        let value = self.row("SELECT value FROM counts WHERE grouping = ? AND name = ?", [group, name])?;
        Ok(value.map_or(0, |(value,): (i64,)| value) < limit)
    }

    /// `merged` is SQL for the new value, from the `value` that is there and `?3`.
    pub fn merge_count(&self, Count { group, name, retention }: &Count, value: i64, merged: &str) -> Result<()> {
        let sql = format!(
            "INSERT INTO counts VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET value = {merged}, expires_at = ?4"
        );
        self.execute(&sql, params![group, name, value, self.now + retention]).map(drop)
    }

    pub fn append(&self, log: Log, entry: &str, max_bytes: usize) -> Result<()> {
        let last = self.row("SELECT coalesce(max(position), 0) FROM entries WHERE log = ?", [log as u8])?;
        let position = last.map_or(0, |(last,): (i64,)| last) + entry.len() as i64;
        self.execute("DELETE FROM entries WHERE log = ? AND position <= ?", [log as i64, position - max_bytes as i64])?;
        self.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", params![log as u8, position, self.now, entry]).map(drop)
    }

    pub fn record(&self, table: Table, name: &str) -> Result<Option<String>> {
        let record = self.row(&format!("SELECT record FROM {} WHERE name = ?", table.name()), [name])?;
        Ok(record.map(|(record,)| record))
    }

    pub fn count_records(&self, table: Table, start: &str) -> Result<i64> {
        let count = self
            .row(&format!("SELECT count(*) FROM {} WHERE substr(name, 1, length(?1)) = ?1", table.name()), [start])?;
        Ok(count.map_or(0, |(count,)| count))
    }

    pub fn set_record(&self, table: Table, name: &str, record: Option<&str>) -> Result<()> {
        match record {
            Some(record) => {
                self.execute(&format!("INSERT OR REPLACE INTO {} VALUES (?, ?)", table.name()), [name, record])
            }
            None => self.execute(&format!("DELETE FROM {} WHERE name = ?", table.name()), [name]),
        }
        .map(drop)
    }

    pub fn expire_activity(&self, now: i64, entries_before: i64) -> Result<()> {
        self.execute("DELETE FROM counts WHERE expires_at < ?", [now])?;
        self.execute("DELETE FROM entries WHERE log IN (0, 1, 2) AND at < ?", [entries_before]).map(drop)
    }
}

pub fn counts(connection: &Connection, group: &str) -> Result<Vec<(String, i64)>> {
    let mut counts = connection.prepare_cached("SELECT name, value FROM counts WHERE grouping = ?")?;
    counts.query_map([group], |row| row.try_into())?.collect()
}

pub fn entries(connection: &Connection, log: Log, after: i64) -> Result<Vec<(i64, String)>> {
    let sql = "SELECT position, events FROM entries WHERE log = ? AND position > ? ORDER BY position LIMIT 1000";
    connection.prepare_cached(sql)?.query_map([log as i64, after], |row| row.try_into())?.collect()
}

pub fn records(connection: &Connection, table: Table) -> Result<Vec<String>> {
    connection
        .prepare_cached(&format!("SELECT record FROM {}", table.name()))?
        .query_map([], |row| row.get(0))?
        .collect()
}
