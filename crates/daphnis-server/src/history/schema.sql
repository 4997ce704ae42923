-- Times are milliseconds since 1970. `uid` names one job from its creation to its deletion.
-- A run's id starts with its time and leads each key, so the rows written together lie together.

-- One row, which tells this database from any other.
CREATE TABLE identity (
    one BIGINT PRIMARY KEY,
    uid TEXT NOT NULL
);

CREATE TABLE revisions (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    revision BIGINT NOT NULL,
    at BIGINT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (namespace, uid, revision)
);

CREATE TABLE switches (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    at BIGINT NOT NULL,
    state TEXT NOT NULL, -- enabled, disabled or deleted
    PRIMARY KEY (namespace, uid, at, state)
);

CREATE TABLE runs (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    job TEXT NOT NULL,
    begun_at BIGINT NOT NULL, -- a fire's time, or when the run was last ordered
    revision BIGINT NOT NULL,
    shards BIGINT NOT NULL,
    participants BIGINT, -- when not all shards take part
    param TEXT,
    PRIMARY KEY (namespace, run, uid)
) WITHOUT ROWID;
CREATE INDEX runs_by_time ON runs (namespace, begun_at);
CREATE INDEX runs_by_job ON runs (namespace, job, begun_at);

-- Events come twice and in any order: the highest (ord, seq) stands.
CREATE TABLE shards (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    shard BIGINT NOT NULL,
    ord BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    at BIGINT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT,
    stage TEXT,
    checkpoint TEXT,
    PRIMARY KEY (namespace, run, uid, shard)
) WITHOUT ROWID;

-- One outcome for many consecutive runs of a shard. `series` is the number in their ids.
CREATE TABLE stretches (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    series BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    run TEXT NOT NULL,
    fires BIGINT NOT NULL,
    at BIGINT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT,
    PRIMARY KEY (namespace, uid, series, last_at, shard)
);

CREATE TABLE attempts (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    run TEXT NOT NULL,
    shard BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    slot BIGINT NOT NULL,
    job TEXT NOT NULL,
    seq BIGINT NOT NULL,
    number BIGINT NOT NULL,
    stage TEXT,
    executor TEXT NOT NULL,
    state TEXT NOT NULL,
    hook_only BIGINT NOT NULL,
    exit_code BIGINT,
    message TEXT,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    log_bytes BIGINT,
    PRIMARY KEY (namespace, run, uid, shard, fence)
) WITHOUT ROWID;
CREATE INDEX attempts_unfinished ON attempts (namespace, started_at) WHERE ended_at IS NULL;

CREATE TABLE logs (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    slot BIGINT NOT NULL,
    fence BIGINT NOT NULL,
    start BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (namespace, uid, slot, fence, start)
);
