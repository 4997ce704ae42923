-- What a shard wrote to DAPHNIS_OUTPUT. Most shards write nothing, and have no row.
CREATE TABLE outputs (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    shard BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (namespace, run, uid, shard)
);

-- The upstream runs that a run was given, as JSON. The highest `ord` stands.
CREATE TABLE inputs (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    ord BIGINT NOT NULL,
    upstream TEXT NOT NULL,
    PRIMARY KEY (namespace, run, uid)
);

-- The date and the upstream times that a scheduled time of a job with `after` had, as JSON. The lowest `ord` stands.
CREATE TABLE pairings (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    ord BIGINT NOT NULL,
    at BIGINT NOT NULL, -- when a run of that time was last ordered or recorded
    pairing TEXT NOT NULL,
    PRIMARY KEY (namespace, uid, scheduled_at)
);
CREATE INDEX pairings_by_time ON pairings (namespace, at);

-- The keys of the shards of jobs with `shards: {from}`. A key may be too long for an index, so its hash is indexed.
CREATE TABLE shard_keys (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    shard BIGINT NOT NULL,
    hash TEXT NOT NULL,
    shard_key TEXT NOT NULL,
    PRIMARY KEY (namespace, run, uid, shard)
) WITHOUT ROWID;
CREATE INDEX shard_keys_by_hash ON shard_keys (namespace, uid, hash, run);

-- What the processes of an attempt used. A call to a shared worker and an HTTP request have no row.
CREATE TABLE resources (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    shard BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    peak_memory BIGINT NOT NULL,
    cpu_ms BIGINT NOT NULL,
    PRIMARY KEY (namespace, run, uid, shard, fence)
) WITHOUT ROWID;
