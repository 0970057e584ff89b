-- +goose Up
CREATE TABLE admin_tokens (
    id        TEXT PRIMARY KEY,
    name      TEXT NOT NULL,
    hash      BYTEA NOT NULL UNIQUE,
    read_only BOOLEAN NOT NULL,
    created   BIGINT NOT NULL,
    expires   BIGINT NOT NULL,
    revoked   BIGINT NOT NULL
);

-- Whose OIDC tokens may act as the agent, as JSON.
ALTER TABLE agents ADD COLUMN trusts TEXT NOT NULL DEFAULT '[]';
