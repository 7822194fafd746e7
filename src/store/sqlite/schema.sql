-- Every table and index that a send writes to grows at its end. Ids are random, so their indexes are tables that
-- `journal/` fills later. Digests keep those small, and the writer keeps the ids unique.

-- The names that records share, so that each row holds one small number in their place.
CREATE TABLE holders (
    number  INTEGER PRIMARY KEY,
    agent   TEXT NOT NULL,
    owner   TEXT NOT NULL,
    source  TEXT NOT NULL,
    path    TEXT NOT NULL,
    account TEXT NOT NULL,
    replica TEXT NOT NULL, -- empty until one of several has been chosen
    UNIQUE (agent, owner, source, path, account, replica)
);

CREATE TABLE tasks (
    number     INTEGER PRIMARY KEY,
    digest     INTEGER NOT NULL, -- the first 4 bytes of the id's SHA-256
    holder     INTEGER NOT NULL,
    id         NOT NULL, -- text, or the 16 bytes of a UUID in its usual spelling
    context_id, -- likewise
    context    INTEGER,
    state      INTEGER NOT NULL, -- the number that A2A 1.0 gives it
    status_at  INTEGER NOT NULL, -- microseconds, by the agent's clock if it gave one
    touched_at INTEGER NOT NULL, -- seconds, by the proxy's clock
    messages   BLOB NOT NULL, -- 4 bytes for each
    kind       INTEGER NOT NULL, -- 0 the agent's, 1 lost by the agent, 2 hosted
    sent_at    INTEGER NOT NULL, -- milliseconds
    sender     BLOB -- the request's id, and then the token's fingerprint
);
-- A list merges one range of either for each state.
CREATE INDEX tasks_by_holder ON tasks (holder, state, status_at);
CREATE INDEX tasks_by_context ON tasks (context, state, status_at) WHERE context IS NOT NULL;

-- So that a list's total costs the same however many tasks there are.
CREATE TABLE task_counts (
    holder INTEGER NOT NULL,
    state  INTEGER NOT NULL,
    count  INTEGER NOT NULL,
    PRIMARY KEY (holder, state)
) WITHOUT ROWID;

CREATE TABLE running_tasks (
    task INTEGER PRIMARY KEY,
    host INTEGER -- the number of the process that runs it
);

CREATE TABLE results (
    task INTEGER PRIMARY KEY,
    body BLOB NOT NULL -- JSON: the whole of a hosted task
);

CREATE TABLE contexts (
    number   INTEGER PRIMARY KEY,
    digest   INTEGER NOT NULL,
    holder   INTEGER NOT NULL,
    is_owner INTEGER NOT NULL, -- if not, the holder only has tasks in it
    messages BLOB NOT NULL
);

CREATE TABLE task_ids (
    digest INTEGER NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (digest, number)
) WITHOUT ROWID;

CREATE TABLE context_ids (
    digest INTEGER NOT NULL, -- the first 4 bytes of the context's
    number INTEGER NOT NULL,
    PRIMARY KEY (digest, number)
) WITHOUT ROWID;

CREATE TABLE journals (
    name    TEXT PRIMARY KEY, -- of the table
    merged  INTEGER NOT NULL, -- the rows up to this number are in its table of ids
    dropped INTEGER NOT NULL -- the highest number of a deleted row
) WITHOUT ROWID;
INSERT INTO journals VALUES ('tasks', 0, 0), ('contexts', 0, 0);

CREATE TABLE webhooks (
    key        TEXT NOT NULL UNIQUE,
    account    TEXT NOT NULL,
    task       TEXT, -- its name; null until the agent has taken the webhook
    slot       TEXT,
    touched_at INTEGER NOT NULL,
    record     TEXT NOT NULL -- JSON, with the caller's URL and credentials
);
CREATE INDEX webhooks_by_task ON webhooks (task, touched_at);
CREATE INDEX webhooks_by_age ON webhooks (touched_at);

CREATE TABLE deliveries (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook  TEXT NOT NULL,
    account  TEXT NOT NULL,
    bytes    INTEGER, -- null if its body is its task's result
    attempts INTEGER NOT NULL,
    due_at   INTEGER, -- milliseconds; null while another is ahead of it
    host     INTEGER -- the number of the process that is delivering it
);
CREATE INDEX deliveries_by_webhook ON deliveries (webhook);
CREATE INDEX deliveries_by_time ON deliveries (account, due_at) WHERE due_at IS NOT NULL;

-- Apart, so that counting an attempt does not write them again.
CREATE TABLE notifications (
    delivery INTEGER PRIMARY KEY,
    body     BLOB NOT NULL
);

-- Estimates of the bytes that each takes in this file. The row `*` adds them up.
CREATE TABLE accounts (
    name   TEXT PRIMARY KEY,
    stored INTEGER NOT NULL,
    queued INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX accounts_with_queues ON accounts (name) WHERE queued > 0;

CREATE TABLE pairings (
    id           TEXT PRIMARY KEY,
    caller       TEXT NOT NULL,
    hash         TEXT NOT NULL, -- of the code, and once that is redeemed of the token
    is_redeemed  INTEGER NOT NULL,
    at           INTEGER NOT NULL, -- seconds: when the code expires, or when it was redeemed
    device       TEXT,
    absent_since INTEGER -- seconds: since when its caller has been missing from the config
);

-- Quotas, usage, when each token was last used, and the cancels of a stop.
CREATE TABLE counts (
    grouping   TEXT NOT NULL,
    name       TEXT NOT NULL,
    value      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL, -- seconds
    PRIMARY KEY (grouping, name)
) WITHOUT ROWID;

-- The history, apart from the sends that made a task.
CREATE TABLE entries (
    log      INTEGER NOT NULL,
    position INTEGER NOT NULL, -- the bytes of its log up to its own end
    at       INTEGER NOT NULL, -- seconds
    events   TEXT NOT NULL -- lines of JSON
);
CREATE INDEX entries_by_log ON entries (log, position, at);

CREATE TABLE stops (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL -- JSON
) WITHOUT ROWID;

-- The sends that wait for approval, or are being sent after it.
CREATE TABLE holds (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL -- JSON
);

-- One row.
CREATE TABLE counters (
    pairings_version INTEGER NOT NULL, -- changes with `pairings`, so that a running proxy can poll it
    config           TEXT NOT NULL -- the name of the config file that this was made for
);
