//! One SQLite transaction, in which the writer runs all the jobs that have queued up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};

use super::journal::Journals;
use crate::store::backend::Pool;
use crate::store::usage::ALL_ACCOUNTS;
use crate::store::{ContextKey, Holder};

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
    pub journals: &'a Journals,
    /// Numbers that have been looked up.
    holders: &'a mut HashMap<Arc<Holder>, i64>,
    /// The changes of one record nearly always share theirs.
    last_holder: Option<(Arc<Holder>, i64)>,
    /// A task's context has nearly always just been inserted: its holder, key and number.
    pub last_context: Option<(i64, ContextKey, i64)>,
    /// What each account has gained in this batch, stored and queued.
    charges: BTreeMap<Arc<str>, [i64; 2]>,
    /// How many tasks each holder has gained in each state.
    counts: BTreeMap<(i64, u8), i64>,
}

impl<'a> Batch<'a> {
    /// `connection` is in a transaction that has the write lock.
    pub fn new(
        connection: &'a Connection,
        (now, steady): (i64, i64),
        host: &'a dyn Fn() -> Result<Option<u8>>,
        journals: &'a Journals,
        holders: &'a mut HashMap<Arc<Holder>, i64>,
    ) -> Self {
        let (last_holder, last_context, charges, counts) = Default::default();
        Self { connection, now, steady, host, journals, holders, last_holder, last_context, charges, counts }
    }

    /// For a file that no proxy has open. A hosted task that is put as running counts as cut off.
    pub fn offline<T>(connection: &Connection, work: impl FnOnce(&mut Batch<'_>) -> Result<T>) -> Result<T> {
        let (steady, journals, mut holders) = (chrono::Utc::now().timestamp_millis(), Journals::new(), HashMap::new());
        journals.begin(connection)?;
        let mut batch = Batch::new(connection, (steady / 1000, steady), &|| Ok(None), &journals, &mut holders);
        let outcome = work(&mut batch)?;
        batch.settle().map(|_| outcome)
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
        let number = match &self.last_holder {
            Some((last, number)) if last == holder => return Ok(*number),
            _ => self.holders.get(holder).copied().map_or_else(|| self.intern(holder), Ok)?,
        };
        self.last_holder = Some((holder.clone(), number));
        Ok(number)
    }

    fn intern(&mut self, holder: &Arc<Holder>) -> Result<i64> {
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

    pub fn count(&mut self, holder: i64, state: u8, more: i64) {
        *self.counts.entry((holder, state)).or_default() += more;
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

    /// Writes the counts and the charges, and returns what the charged accounts have stored now.
    pub fn settle(mut self) -> Result<Vec<(String, i64)>> {
        for ((holder, state), more) in &self.counts {
            let sql = "INSERT INTO task_counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET count = count + ?3";
            self.execute(sql, params![holder, state, more])?;
        }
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
