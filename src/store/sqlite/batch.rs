//! One SQLite transaction, in which the writer runs all the jobs that have queued up.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};

use crate::store::Holder;
use crate::store::backend::Pool;
use crate::store::usage::ALL_ACCOUNTS;

/// For `SELECT`, with `holders` joined.
pub const HOLDER: &str = "agent, owner, source, path, account, replica";
/// Beside its names, which the table and its index each hold.
const HOLDER_BYTES: usize = 40;

pub struct Batch<'a> {
    pub connection: &'a Connection,
    /// Seconds, for the records that it writes.
    pub now: i64,
    /// Milliseconds, by the clock that deliveries wait on.
    pub steady: i64,
    /// Gives this process's number.
    pub host: &'a dyn Fn() -> Result<Option<u8>>,
    /// Numbers that have been looked up.
    pub holders: &'a mut HashMap<Arc<Holder>, i64>,
    /// What each account has gained in this batch, stored and queued.
    pub charges: HashMap<Arc<str>, [i64; 2]>,
}

impl<'a> Batch<'a> {
    /// For a file that no proxy has open. A hosted task that is put as running counts as cut off.
    pub fn offline(connection: &'a Connection, holders: &'a mut HashMap<Arc<Holder>, i64>) -> Self {
        let steady = chrono::Utc::now().timestamp_millis();
        Self { connection, now: steady / 1000, steady, host: &|| Ok(None), holders, charges: HashMap::new() }
    }

    pub fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(values)
    }

    pub fn row<T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>>(
        &self,
        sql: &str,
        values: impl Params,
    ) -> Result<Option<T>> {
        self.connection.prepare_cached(sql)?.query_row(values, |row| row.try_into()).optional()
    }

    pub fn rows<T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error>>(
        &self,
        sql: &str,
        values: impl Params,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_map(values, |row| row.try_into())?.collect()
    }

    /// For a `SELECT` of one truth value. No row is false.
    pub fn holds(&self, sql: &str, values: impl Params) -> Result<bool> {
        Ok(self.row(sql, values)? == Some((true,)))
    }

    pub fn holder(&mut self, holder: &Arc<Holder>) -> Result<i64> {
        if let Some(number) = self.holders.get(holder) {
            return Ok(*number);
        }
        let Holder { agent, owner, source, path, account, replica } = &**holder;
        let names: [&str; 6] = [agent, owner, source, path, account, replica.as_deref().unwrap_or_default()];
        let number =
            match self.row(&format!("SELECT number FROM holders WHERE ({HOLDER}) = (?, ?, ?, ?, ?, ?)"), names)? {
                Some((number,)) => number,
                None => {
                    self.execute("INSERT INTO holders VALUES (NULL, ?, ?, ?, ?, ?, ?)", names)?;
                    self.charge(account, Pool::Stored, (HOLDER_BYTES + 2 * names.concat().len()) as i64);
                    self.connection.last_insert_rowid()
                }
            };
        self.holders.insert(holder.clone(), number);
        Ok(number)
    }

    /// What is queued is stored too.
    pub fn charge(&mut self, account: &Arc<str>, pool: Pool, bytes: i64) {
        let [stored, queued] = self.charges.entry(account.clone()).or_default();
        *stored += bytes;
        *queued += if pool == Pool::Queued { bytes } else { 0 };
    }

    /// The account's bytes in this pool, and those of all the others.
    pub fn usage(&self, account: &str, pool: Pool) -> Result<(i64, i64)> {
        let committed = |name| {
            let row = self.row("SELECT stored, queued FROM accounts WHERE name = ?", [name])?;
            Ok::<_, rusqlite::Error>(<[i64; 2]>::from(row.unwrap_or((0, 0)))[pool as usize])
        };
        let own = committed(account)? + self.charges.get(account).map_or(0, |charge| charge[pool as usize]);
        let all = committed(ALL_ACCOUNTS)? + self.charges.values().map(|charge| charge[pool as usize]).sum::<i64>();
        Ok((own, all - own))
    }

    /// Writes the charges, and returns what those accounts have stored now.
    pub fn settle(mut self) -> Result<Vec<(String, i64)>> {
        let all = self.charges.values().copied().reduce(|sum, charge| [sum[0] + charge[0], sum[1] + charge[1]]);
        self.charges.extend(all.map(|all| (ALL_ACCOUNTS.into(), all)));
        let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET stored = stored + ?2, queued = queued + ?3 RETURNING name, stored";
        let settle =
            |(name, [stored, queued]): (&Arc<str>, &[i64; 2])| self.row(sql, params![name, stored, queued]).transpose();
        self.charges.iter().filter_map(settle).collect()
    }
}

/// From the first columns of a row.
pub fn read_holder(row: &Row<'_>) -> Result<Arc<Holder>> {
    Ok(Arc::new(Holder {
        agent: row.get(0)?,
        owner: row.get(1)?,
        source: row.get(2)?,
        path: row.get(3)?,
        account: row.get(4)?,
        replica: Some(row.get::<_, Arc<str>>(5)?).filter(|replica| !replica.is_empty()),
    }))
}
