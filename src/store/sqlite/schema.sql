CREATE TABLE tasks (
    source     TEXT NOT NULL,
    id         TEXT NOT NULL,
    agent      TEXT NOT NULL,
    owner      TEXT NOT NULL,
    context_id TEXT,
    state      INTEGER NOT NULL, -- the number that A2A 1.0 gives it
    status_at  INTEGER NOT NULL, -- microseconds, by the agent's clock if it gave one
    touched_at INTEGER NOT NULL, -- seconds, by the proxy's clock
    replica    TEXT,
    UNIQUE (source, id)
);
CREATE INDEX tasks_by_time ON tasks (owner, agent, status_at, id);
CREATE INDEX tasks_by_state ON tasks (owner, agent, state, status_at, id);
CREATE INDEX tasks_by_context ON tasks (owner, agent, context_id, status_at, id);
CREATE INDEX tasks_by_age ON tasks (touched_at);

CREATE TABLE contexts (
    source     TEXT NOT NULL,
    id         TEXT NOT NULL,
    owner      TEXT NOT NULL,
    touched_at INTEGER NOT NULL,
    replica    TEXT, -- null until an agent has answered in it
    UNIQUE (source, id)
);
CREATE INDEX contexts_by_age ON contexts (touched_at);

-- So that a list's total costs the same however many tasks there are.
CREATE TABLE task_counts (
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    state INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (owner, agent, state)
) WITHOUT ROWID;

CREATE TRIGGER count_insert AFTER INSERT ON tasks BEGIN
    INSERT INTO task_counts VALUES (new.owner, new.agent, new.state, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_update AFTER UPDATE OF state ON tasks WHEN new.state != old.state BEGIN
    UPDATE task_counts SET count = count - 1 WHERE (owner, agent, state) = (old.owner, old.agent, old.state);
    INSERT INTO task_counts VALUES (new.owner, new.agent, new.state, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_delete AFTER DELETE ON tasks BEGIN
    UPDATE task_counts SET count = count - 1 WHERE (owner, agent, state) = (old.owner, old.agent, old.state);
END;
