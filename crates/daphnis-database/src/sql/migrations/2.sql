-- The name of a token is unique only within its namespace.
CREATE TABLE namespaced_tokens (
    name TEXT NOT NULL,
    hash TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    namespace TEXT,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);
INSERT INTO namespaced_tokens SELECT * FROM tokens;
DROP TABLE tokens;
ALTER TABLE namespaced_tokens RENAME TO tokens;
CREATE UNIQUE INDEX tokens_by_name ON tokens (coalesce(namespace, ''), name);

-- The last deletion of each namespace.
CREATE TABLE deletions (
    namespace TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    generation BIGINT NOT NULL, -- of the next namespace with this name
    is_purged BIGINT NOT NULL -- the history of the deleted one has been removed
);

-- Format 1 recorded a deletion only in the audit trail. A namespace that has been used since keeps all that it has.
INSERT INTO deletions
SELECT namespace, max(at), 1, 1 FROM audit WHERE action = 'delete-namespace' AND result = 'done' GROUP BY namespace;
UPDATE deletions SET generation = 2, is_purged = 0 WHERE NOT EXISTS (
    SELECT 1 FROM audit WHERE audit.namespace = deletions.namespace AND audit.at > deletions.at AND result = 'done'
    AND action NOT IN ('create-token', 'revoke-token')
);
