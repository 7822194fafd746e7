//! Rewrites a file of format 2 in one transaction, so that a kill leaves it as it was.

use rusqlite::{Connection, ErrorCode, OptionalExtension, Result, Row, TransactionBehavior};

use super::batch::Batch;
use super::file::{self, Format};
use crate::a2a::Version;
use crate::config::StateSettings;
use crate::store::format2::{OldContext, OldTask, OldWebhook};
use crate::store::{Migration, Unavailable};

const TABLES: [&str; 7] = ["tasks", "contexts", "task_counts", "webhooks", "deliveries", "pairings", "counters"];
const TASKS: &str =
    "SELECT source, id, agent, owner, replica, context_id, state, status_at, touched_at, body FROM old_tasks";

pub fn run(settings: &StateSettings, migration: &Migration) -> Result<(), Unavailable> {
    let mut connection = file::open_existing(&settings.path)?;
    // This lock cannot be had while any other process has the file open.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Exclusive).map_err(|error| {
        let is_in_use = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
        let advice = "it has to be migrated to a new format, and another process has it open; stop that one first";
        if is_in_use { Unavailable(advice.into()) } else { error.into() }
    })?;
    if file::format(&transaction, settings)? != Format::Previous {
        return Ok(());
    }
    tracing::info!("migrating the state");
    set_aside(&transaction)?;
    file::create_tables(&transaction, settings)?;
    Batch::offline(&transaction, |batch| copy(&transaction, batch, migration))?;
    TABLES.iter().try_for_each(|table| transaction.execute_batch(&format!("DROP TABLE old_{table}")))?;
    transaction.commit()?;
    // It only gives back the room that the old tables took.
    if let Err(error) = connection.execute_batch("VACUUM") {
        tracing::warn!(%error, "cannot shrink the state file");
    }
    tracing::info!("migrated the state");
    Ok(())
}

/// Frees the names that the new schema uses.
fn set_aside(connection: &Connection) -> Result<()> {
    let sql = "SELECT format('DROP %s \"%w\"', type, name) FROM sqlite_schema WHERE type IN ('index', 'trigger') AND sql IS NOT NULL";
    let drops: Vec<String> = connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    drops.iter().try_for_each(|sql| connection.execute_batch(sql))?;
    TABLES
        .iter()
        .try_for_each(|table| connection.execute_batch(&format!("ALTER TABLE {table} RENAME TO old_{table}")))?;
    connection.execute_batch(
        "CREATE INDEX old_queues ON old_deliveries (webhook);
         CREATE INDEX old_executions ON old_tasks (id) WHERE replica IS NULL",
    )
}

fn copy(connection: &Connection, batch: &mut Batch<'_>, migration: &Migration) -> Result<()> {
    let read_context = |row: &Row<'_>| {
        let (source, id, owner, replica) = row.try_into()?;
        Ok(OldContext { source, id, owner, replica })
    };
    let mut execution = connection.prepare(&format!("{TASKS} WHERE source = ? AND id = ? AND replica IS NULL"))?;
    for context in
        connection.prepare("SELECT source, id, owner, replica FROM old_contexts")?.query_map([], read_context)?
    {
        let context = context?;
        batch.apply(&match context.execution() {
            Some(id) => {
                let task = execution.query_row([&context.source, id], read_task).optional()?;
                task.map(|task| migration.execution(&context, task)).unwrap_or_default()
            }
            None => migration.context(context),
        })?;
    }
    for task in connection.prepare(TASKS)?.query_map([], read_task)? {
        if let Some(task) = Some(task?).filter(|task| !task.is_execution()) {
            batch.apply(&migration.task(task))?;
        }
    }
    let mut queue = connection.prepare("SELECT body FROM old_deliveries WHERE webhook = ? ORDER BY id")?;
    for webhook in connection.prepare("SELECT * FROM old_webhooks")?.query_map([], read_webhook)? {
        let webhook = webhook?;
        let queue = queue.query_map([&webhook.key], |row| row.get(0))?.collect::<Result<_>>()?;
        batch.apply(&migration.webhook(webhook, queue))?;
    }
    connection.execute_batch("INSERT INTO pairings SELECT *, NULL FROM old_pairings")
}

fn read_task(row: &Row<'_>) -> Result<OldTask> {
    let (source, id, agent, owner, replica, context_id, state, status_at, touched_at, body) = row.try_into()?;
    Ok(OldTask { source, id, agent, owner, replica, context_id, state, status_at, touched_at, body })
}

fn read_webhook(row: &Row<'_>) -> Result<OldWebhook> {
    let (key, source, agent, caller, owner, replica, task_id, config_id, settings, is_v03) = row.try_into()?;
    let version = if is_v03 { Version::V03 } else { Version::V1 };
    Ok(OldWebhook { key, source, agent, caller, owner, replica, task_id, config_id, settings, version })
}
