-- +goose Up

-- The gateways that use the store. Each start is a new one.
CREATE TABLE replicas (
    id   TEXT PRIMARY KEY,
    seen BIGINT NOT NULL
);

-- The latest changes of the configuration, sealed, for the other replicas to apply.
CREATE TABLE changes (
    revision BIGINT PRIMARY KEY,
    id       TEXT NOT NULL,
    saved    BIGINT NOT NULL,
    sealed   BYTEA NOT NULL
);

-- What every replica must see for a short while. A note that never expires lasts while its replica is seen.
CREATE TABLE notes (
    kind    TEXT NOT NULL,
    id      TEXT NOT NULL,
    replica TEXT NOT NULL,
    expires BIGINT NOT NULL,
    sealed  BYTEA NOT NULL,
    PRIMARY KEY (kind, id)
);

-- When the whole allowance of each of an agent's rates is back, as JSON.
CREATE TABLE rates (
    agent_id TEXT PRIMARY KEY,
    state    TEXT NOT NULL
);

ALTER TABLE flow_runs ADD COLUMN replica TEXT NOT NULL DEFAULT '';
CREATE UNIQUE INDEX flow_runs_once ON flow_runs (agent_id, key) WHERE key <> '';

-- A place counts the bytes of one chain, and a cursor those of all chains, in the order in which they were indexed.
CREATE TABLE audit_chains (
    name       TEXT PRIMARY KEY,
    replica    TEXT NOT NULL,   -- that writes it
    shift      BIGINT NOT NULL, -- from a place to its cursor, for the one chain in files; -1 for a chain in audit_data
    floor      TEXT NOT NULL,   -- the last record that retention has removed from audit_data, signed
    settled    BIGINT NOT NULL, -- another replica has closed the events that were open before this place
    seq        BIGINT NOT NULL,
    mac        BYTEA NOT NULL,
    head_end   BIGINT NOT NULL,
    indexed_to BIGINT NOT NULL,
    resume_at  BIGINT NOT NULL
);
INSERT INTO audit_chains SELECT 'main', '', 0, '', 0, seq, mac, head_end, indexed_to, resume_at FROM audit_checkpoint;
DROP TABLE audit_checkpoint;

-- block and start are cursors, and place is where start is in its chain.
ALTER TABLE audit_blocks ADD COLUMN chain TEXT NOT NULL DEFAULT 'main';
ALTER TABLE audit_blocks ADD COLUMN place BIGINT NOT NULL DEFAULT 0;
UPDATE audit_blocks SET place = start;
CREATE INDEX audit_blocks_by_place ON audit_blocks (chain, place);

CREATE TABLE audit_data (
    block BIGINT PRIMARY KEY,
    data  BYTEA NOT NULL
);
