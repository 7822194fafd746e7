//! The SQL for pairing. The commands also run it on a file of format 2, which lacks `absent_since`.

use rusqlite::{Connection, Result, Row, params};

use super::batch::Batch;
use crate::store::Pairing;
use crate::store::backend::MAX_PAIRINGS;

impl Batch<'_> {
    pub fn pairing_fits(&self) -> Result<bool> {
        let sql = "SELECT count(*) < ? FROM pairings WHERE is_redeemed OR at > unixepoch()";
        self.holds(sql, [MAX_PAIRINGS as i64])
    }

    pub fn pairing_exists(&self, id: &str, is_redeemed: Option<bool>) -> Result<bool> {
        let sql = "SELECT is_redeemed = coalesce(?, is_redeemed) FROM pairings WHERE id = ? AND (is_redeemed OR at > unixepoch())";
        self.holds(sql, params![is_redeemed, id])
    }

    pub fn put_pairing(&self, pairing: &Pairing) -> Result<()> {
        let Pairing { id, caller, hash, is_redeemed, at, device, absent_since } = pairing;
        self.drop_pairing(id)?;
        let sql = "INSERT INTO pairings (id, caller, hash, is_redeemed, at, device) VALUES (?, ?, ?, ?, ?, ?)";
        self.execute(sql, params![id, caller, hash, is_redeemed, at, device])?;
        if absent_since.is_some() {
            self.execute("UPDATE pairings SET absent_since = ? WHERE id = ?", params![absent_since, id])?;
        }
        Ok(())
    }

    /// Expired codes go with it.
    pub fn drop_pairing(&self, id: &str) -> Result<()> {
        self.execute("DELETE FROM pairings WHERE id = ? OR NOT is_redeemed AND at <= unixepoch()", [id])?;
        self.execute("UPDATE counters SET pairings_version = random()", []).map(drop)
    }
}

pub fn all(snapshot: &Connection, known: Option<i64>) -> Result<Option<(i64, Vec<Pairing>)>> {
    let version = snapshot.prepare_cached("SELECT pairings_version FROM counters")?.query_row([], |row| row.get(0))?;
    if known == Some(version) {
        return Ok(None);
    }
    let read = |row: &Row<'_>| {
        let (id, caller, hash, is_redeemed, at, device) = row.try_into()?;
        Ok(Pairing { id, caller, hash, is_redeemed, at, device, absent_since: row.get("absent_since").unwrap_or(None) })
    };
    let pairings = snapshot.prepare("SELECT * FROM pairings")?.query_map([], read)?.collect::<Result<_>>()?;
    Ok(Some((version, pairings)))
}
