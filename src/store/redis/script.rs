//! The one Lua script, joined from the files in `lua/`.

use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisError, RedisResult, Script, Value};

use super::wire::Operation;
use crate::store::Unavailable;

/// The key `legation:format` holds it.
pub const FORMAT: &str = "3";

static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("lua/prelude.lua"),
        include_str!("lua/webhooks.lua"),
        include_str!("lua/tasks.lua"),
        include_str!("lua/pairings.lua"),
        include_str!("lua/activity.lua"),
        include_str!("lua/transaction.lua"),
        include_str!("lua/fleet.lua"),
        "return operations[ARGV[1]](decode(ARGV[2]))",
    ))
});

pub async fn invoke<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    operation: &Operation,
) -> RedisResult<Vec<T>> {
    let mut invocation = SCRIPT.arg(operation.name);
    invocation.arg(operation.arguments.get());
    operation.bodies.iter().for_each(|body| _ = invocation.arg(&body[..]));
    invocation.invoke_async(connection).await
}

/// In one write, each with its own outcome. It fails as a whole if the connection does.
pub async fn invoke_all(
    connection: &mut MultiplexedConnection,
    operations: &[Operation],
) -> RedisResult<Vec<RedisResult<Vec<Value>>>> {
    let mut pipeline = redis::Pipeline::with_capacity(operations.len());
    for Operation { name, arguments, bodies } in operations {
        let command = pipeline.cmd("EVALSHA").arg(SCRIPT.get_hash()).arg(0).arg(name).arg(arguments.get());
        bodies.iter().for_each(|body| _ = command.arg(&body[..]));
    }
    let mut outcomes: Vec<RedisResult<_>> = pipeline.ignore_errors().query_async(connection).await?;
    for (outcome, operation) in outcomes.iter_mut().zip(operations) {
        // It has not run, and this loads the script.
        if outcome.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
            *outcome = invoke(connection, operation).await;
            if outcome.as_ref().is_err_and(RedisError::is_io_error) {
                break;
            }
        }
    }
    Ok(outcomes)
}

/// Redis 6 wraps a script's error in one of its own.
pub fn is_out_of_memory(error: &RedisError) -> bool {
    error.code() == Some("OOM") || error.detail().is_some_and(|detail| detail.contains("OOM command not allowed"))
}

impl From<RedisError> for Unavailable {
    fn from(error: RedisError) -> Self {
        Self(format!("Redis: {error}"))
    }
}
