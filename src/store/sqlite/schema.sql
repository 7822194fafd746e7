-- Ids are random, so each new one dirties a page of its index. A short hash keeps those indexes small,
-- and the writer keeps the ids unique. Every other index grows at its end.
CREATE TABLE tasks (
    source     TEXT NOT NULL,
    id         TEXT NOT NULL,
    id_hash    INTEGER NOT NULL, -- the first 6 bytes of its SHA-256
    agent      TEXT NOT NULL,
    owner      TEXT NOT NULL,
    context_id TEXT,
    context    INTEGER, -- its number in `contexts`
    state      INTEGER NOT NULL, -- the number that A2A 1.0 gives it
    status_at  INTEGER NOT NULL, -- microseconds, by the agent's clock if it gave one
    touched_at INTEGER NOT NULL, -- seconds, by the proxy's clock
    replica    TEXT,
    host       INTEGER, -- the number of the process that started a hosted task
    body       TEXT -- JSON: the whole of a hosted task
);
CREATE INDEX tasks_by_id ON tasks (id_hash);
CREATE INDEX tasks_unfinished ON tasks (state) WHERE host IS NOT NULL AND state = 2;
CREATE INDEX tasks_by_time ON tasks (owner, agent, status_at, id);
CREATE INDEX tasks_by_state ON tasks (owner, agent, state, status_at, id);
CREATE INDEX tasks_by_context ON tasks (context, status_at);
CREATE INDEX tasks_by_age ON tasks (touched_at);

CREATE TABLE contexts (
    number     INTEGER PRIMARY KEY,
    source     TEXT NOT NULL,
    id         TEXT NOT NULL,
    id_hash    INTEGER NOT NULL,
    owner      TEXT NOT NULL,
    touched_at INTEGER NOT NULL,
    replica    TEXT -- null until an agent has answered in it
);
CREATE INDEX contexts_by_id ON contexts (id_hash);
CREATE INDEX contexts_by_age ON contexts (touched_at);

-- So that a list's total costs the same however many tasks there are.
CREATE TABLE task_counts (
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    state INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (owner, agent, state)
) WITHOUT ROWID;

-- The writer counts new tasks itself: a trigger would make SQLite keep a journal for each insert.
CREATE TRIGGER count_update AFTER UPDATE OF state ON tasks WHEN new.state != old.state BEGIN
    UPDATE task_counts SET count = count - 1 WHERE (owner, agent, state) = (old.owner, old.agent, old.state);
    INSERT INTO task_counts VALUES (new.owner, new.agent, new.state, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_delete AFTER DELETE ON tasks BEGIN
    UPDATE task_counts SET count = count - 1 WHERE (owner, agent, state) = (old.owner, old.agent, old.state);
END;

CREATE TABLE webhooks (
    key        TEXT NOT NULL UNIQUE,
    source     TEXT NOT NULL,
    agent      TEXT NOT NULL,
    caller     TEXT NOT NULL,
    owner      TEXT NOT NULL,
    replica    TEXT,
    task_id    TEXT, -- null until the agent has named the task
    config_id  TEXT,
    settings   TEXT NOT NULL, -- JSON: the caller's url, token and authentication
    is_v03     INTEGER NOT NULL,
    touched_at INTEGER NOT NULL
);
CREATE INDEX webhooks_by_task ON webhooks (task_id, source);
CREATE INDEX webhooks_by_age ON webhooks (touched_at);

CREATE TABLE deliveries (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook  TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    due_at   INTEGER, -- milliseconds; null while another is ahead of it
    body     TEXT NOT NULL
);
CREATE INDEX deliveries_by_webhook ON deliveries (webhook);
CREATE INDEX deliveries_by_time ON deliveries (due_at) WHERE due_at IS NOT NULL;

CREATE TRIGGER drop_queue AFTER DELETE ON webhooks BEGIN
    DELETE FROM deliveries WHERE webhook = old.key;
END;

CREATE TABLE pairings (
    id          TEXT PRIMARY KEY,
    caller      TEXT NOT NULL,
    hash        TEXT NOT NULL, -- of the code, and once that is redeemed of the token
    is_redeemed INTEGER NOT NULL,
    at          INTEGER NOT NULL, -- seconds: when the code expires, or when it was redeemed
    device      TEXT
);

-- One row.
CREATE TABLE counters (
    pairings_version INTEGER NOT NULL, -- changes with `pairings`, so that a running proxy can poll it
    queued_bytes     INTEGER NOT NULL
);
INSERT INTO counters VALUES (0, 0);

CREATE TRIGGER queue_insert AFTER INSERT ON deliveries BEGIN
    UPDATE counters SET queued_bytes = queued_bytes + length(CAST(new.body AS BLOB));
END;
CREATE TRIGGER queue_delete AFTER DELETE ON deliveries BEGIN
    UPDATE counters SET queued_bytes = queued_bytes - length(CAST(old.body AS BLOB));
END;
