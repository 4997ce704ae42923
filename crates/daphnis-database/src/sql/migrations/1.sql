-- Times are milliseconds since 1970. `uid` names one job from its creation to its deletion.
-- A run's id starts with its time and leads each key, so the rows written together lie together.

-- One row, which tells this database from any other.
CREATE TABLE identity (
    one BIGINT PRIMARY KEY,
    uid TEXT NOT NULL,
    at BIGINT NOT NULL
);

CREATE TABLE revisions (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    revision BIGINT NOT NULL,
    at BIGINT NOT NULL,
    spec TEXT NOT NULL,
    job TEXT NOT NULL,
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
CREATE INDEX shards_queued ON shards (namespace) WHERE state = 'queued';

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
CREATE INDEX stretches_by_run ON stretches (namespace, run, uid);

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
    at BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (namespace, uid, slot, fence, start)
);
CREATE INDEX logs_by_time ON logs (namespace, at);

-- The span of each job's fires that retention has removed, of which a backfill cannot know how they went.
CREATE TABLE forgotten (
    namespace TEXT NOT NULL,
    job TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    PRIMARY KEY (namespace, job)
);

-- Counts for charts, by the minute in which things happened.
CREATE TABLE activity (
    namespace TEXT NOT NULL,
    at BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    troubled BIGINT NOT NULL,
    other BIGINT NOT NULL,
    starts BIGINT NOT NULL,
    total_lateness BIGINT NOT NULL,
    worst_lateness BIGINT NOT NULL,
    PRIMARY KEY (namespace, at)
);

CREATE TABLE incarnations (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    executor TEXT NOT NULL,
    at BIGINT NOT NULL,
    session_timeout BIGINT NOT NULL,
    state TEXT NOT NULL, -- joined, left or lost
    PRIMARY KEY (namespace, uid)
);
CREATE INDEX incarnations_joined ON incarnations (namespace) WHERE state = 'joined';

-- Spells during which an executor found the journal full, or ZooKeeper lost it.
CREATE TABLE gaps (
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    executor TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT,
    loss TEXT, -- what did not reach history whole
    PRIMARY KEY (namespace, uid)
);

CREATE TABLE channels (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    spec TEXT NOT NULL,
    PRIMARY KEY (namespace, name)
);

-- One bad event each. It stays a while after it is counted, so that it is known if it comes again.
CREATE TABLE signals (
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    event TEXT NOT NULL,
    subject TEXT NOT NULL,
    times BIGINT NOT NULL,
    run TEXT,
    detail TEXT NOT NULL,
    log TEXT,
    at BIGINT NOT NULL,
    counted_at BIGINT,
    PRIMARY KEY (namespace, id)
);
CREATE INDEX signals_uncounted ON signals (namespace, at) WHERE counted_at IS NULL;

CREATE TABLE alerts (
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    event TEXT NOT NULL,
    subject TEXT NOT NULL,
    first_at BIGINT NOT NULL,
    resolved_at BIGINT,
    is_live BIGINT NOT NULL, -- it may still change, or be told
    incident TEXT NOT NULL,
    PRIMARY KEY (namespace, id)
);
CREATE INDEX alerts_by_time ON alerts (namespace, first_at);
CREATE INDEX alerts_live ON alerts (namespace) WHERE is_live = 1;

-- Counts the changes to a namespace's alerts. Of two servers that make the same one, only the first succeeds.
CREATE TABLE alert_passes (
    namespace TEXT PRIMARY KEY,
    number BIGINT NOT NULL
);

CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    namespace TEXT NOT NULL,
    channel TEXT NOT NULL,
    notice TEXT NOT NULL,
    at BIGINT NOT NULL,
    tries BIGINT NOT NULL,
    next_at BIGINT, -- null once it is sent or given up
    sent_at BIGINT,
    error TEXT
);
CREATE INDEX deliveries_by_channel ON deliveries (namespace, channel, at);
CREATE INDEX deliveries_pending ON deliveries (namespace, channel, at) WHERE next_at IS NOT NULL;

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    namespace TEXT,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT
);

CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    token_hash TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE audit (
    id TEXT PRIMARY KEY,
    at BIGINT NOT NULL,
    namespace TEXT,
    actor TEXT NOT NULL,
    address TEXT,
    action TEXT NOT NULL,
    target TEXT,
    result TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (at, id);
CREATE INDEX audit_by_namespace ON audit (namespace, at, id);
