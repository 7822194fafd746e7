//! The SQL for pairing.

use rusqlite::{Connection, Result, Row, params};

use crate::store::pairing::MAX_PAIRINGS;
use crate::store::{Pairing, PairingStep};

/// Returns whether it took effect.
pub fn take_step(connection: &Connection, step: &PairingStep, now: i64) -> Result<bool> {
    let expired = connection.execute("DELETE FROM pairings WHERE NOT is_redeemed AND at <= ?1", [now])?;
    let changed = match step {
        PairingStep::Offer(Pairing { id, caller, hash, at, .. }) => connection.execute(
            "INSERT OR IGNORE INTO pairings SELECT ?1, ?2, ?3, 0, ?4, NULL WHERE (SELECT count(*) FROM pairings) < ?5",
            params![id, caller, hash, at, MAX_PAIRINGS as i64],
        ),
        PairingStep::Redeem(Pairing { id, hash, at, device, .. }) => connection.execute(
            "UPDATE pairings SET hash = ?2, is_redeemed = 1, at = ?3, device = ?4 WHERE id = ?1 AND NOT is_redeemed",
            params![id, hash, at, device],
        ),
        PairingStep::Revoke { id } => connection.execute("DELETE FROM pairings WHERE id = ?1", [id]),
    }?;
    if expired + changed > 0 {
        connection.execute("UPDATE counters SET pairings_version = random()", [])?;
    }
    Ok(changed == 1)
}

pub fn all(connection: &Connection, known: Option<i64>) -> Result<Option<(i64, Vec<Pairing>)>> {
    let snapshot = connection.unchecked_transaction()?;
    let version = snapshot.prepare_cached("SELECT pairings_version FROM counters")?.query_row([], |row| row.get(0))?;
    if known == Some(version) {
        return Ok(None);
    }
    let read = |row: &Row<'_>| {
        let (id, caller, hash, is_redeemed, at, device) = row.try_into()?;
        Ok(Pairing { id, caller, hash, is_redeemed, at, device })
    };
    let pairings = snapshot.prepare("SELECT * FROM pairings")?.query_map([], read)?.collect::<Result<_>>()?;
    Ok(Some((version, pairings)))
}
