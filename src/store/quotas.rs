//! Quotas, which a file counts as exactly as a fleet does.

use chrono::{DateTime, Utc};

use super::backend::{Change, Condition, Count, Unmet};
use super::{Reader, Store, Unavailable};
use crate::config::{Period, Quota};

/// One send of some quotas, in the periods in which it was taken.
pub struct Spent(Vec<Count>);

impl Reader {
    /// How many sends each name has made in the present period.
    pub async fn quotas_spent(&self, period: Period, now: DateTime<Utc>) -> Result<Vec<(String, i64)>, Unavailable> {
        self.backend.counts(group(period, now)).await
    }
}

impl Store {
    /// Spends one send of each named quota, or of none and gives the position of one that has run out.
    pub async fn spend_quotas(
        &self,
        quotas: &[(&str, Quota)],
        now: DateTime<Utc>,
    ) -> Result<Result<Spent, usize>, Unavailable> {
        // A day more, for a fleet whose clocks differ.
        let retention = |period: Period| (period.around(now).end - now).num_seconds() + 86_400;
        let count = |&(name, Quota { period, .. }): &(&str, Quota)| Count {
            group: group(period, now),
            name: name.into(),
            retention: retention(period),
        };
        let conditions = quotas.iter().map(|it| Condition::Below(count(it), it.1.sends.into())).collect();
        let changes = quotas.iter().map(|it| Change::Add(count(it), 1)).collect();
        let committed = self.backend.commit(conditions, changes).await?;
        Ok(committed.map(|()| Spent(quotas.iter().map(count).collect())).map_err(|Unmet(position)| position))
    }

    /// A refund that is lost costs only one send.
    pub async fn refund_quotas(&self, Spent(counts): Spent) {
        drop(self.write(counts.into_iter().map(|count| Change::Add(count, -1)).collect()).await);
    }
}

fn group(period: Period, now: DateTime<Utc>) -> String {
    format!("quota:{}:{}", period.label(), period.around(now).start.timestamp())
}
