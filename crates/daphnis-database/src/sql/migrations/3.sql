-- This format keeps a run in few bytes. Three numbers name a run in each table:
--   `seconds` is its scheduled time, in seconds since 1970. It leads each key, so rows written together lie together.
--   `job_id` is its job's number in `jobs`.
--   `series` is 4 times the number in its id, plus its kind: 0 scheduled, 1 manual, 2 upstream, 3 backfill.
ALTER TABLE runs RENAME TO old_runs;
ALTER TABLE shards RENAME TO old_shards;
ALTER TABLE attempts RENAME TO old_attempts;
ALTER TABLE stretches RENAME TO old_stretches;
DROP INDEX runs_by_time;
DROP INDEX runs_by_job;
DROP INDEX shards_queued;
DROP INDEX attempts_unfinished;
DROP INDEX stretches_by_run;

-- Each job that has had a run. Jobs of one name share `name_id`, and jobs of one namespace share `namespace_id`.
CREATE TABLE jobs (
    job_id BIGINT PRIMARY KEY,
    namespace TEXT NOT NULL,
    uid TEXT NOT NULL,
    job TEXT NOT NULL,
    name_id BIGINT NOT NULL,
    namespace_id BIGINT NOT NULL,
    UNIQUE (namespace, uid)
) WITHOUT ROWID;
CREATE INDEX jobs_by_name ON jobs (namespace, job);

-- One row. No number is given out twice, so a new job can never inherit rows of another.
CREATE TABLE job_ids (last BIGINT NOT NULL);

CREATE TABLE runs (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    name_id BIGINT NOT NULL,
    namespace_id BIGINT NOT NULL,
    begun_at BIGINT NOT NULL, -- a fire's time, or when the run was first ordered
    revision BIGINT NOT NULL,
    shards BIGINT NOT NULL,
    participants BIGINT, -- when not all shards take part
    param TEXT,
    ordered_at BIGINT, -- when it was last ordered, if that has happened again, as by a rerun
    PRIMARY KEY (seconds, job_id, series)
) WITHOUT ROWID;

-- The state of each shard, and its attempts. Most shards have one attempt, and it shares their row, which has `part` 0.
-- Any other attempt has a row of its own, with its fence as `part`. Queries read the views `shards` and `attempts`.
-- `changed`, `started` and `ended` are milliseconds after the scheduled time.
CREATE TABLE shard_rows (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    part BIGINT NOT NULL,
    -- Events come twice and in any order: for the shard, the highest (ord, seq) stands.
    ord BIGINT,
    seq BIGINT,
    changed BIGINT,
    state BIGINT,
    cause TEXT,
    checkpoint TEXT,
    stage TEXT,
    -- For the attempt, the highest `attempt_seq` stands. It counts from the fence.
    fence BIGINT,
    attempt_seq BIGINT,
    slot BIGINT,
    number BIGINT,
    executor TEXT,
    attempt_state BIGINT,
    hook_only BIGINT,
    exit_code BIGINT,
    message TEXT,
    started BIGINT,
    ended BIGINT,
    log_bytes BIGINT,
    peak_memory BIGINT,
    cpu_ms BIGINT,
    PRIMARY KEY (seconds, job_id, series, shard, part)
) WITHOUT ROWID;

-- One outcome for many consecutive runs of a shard, from the run that `seconds` names.
CREATE TABLE stretches (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    last_seconds BIGINT NOT NULL,
    fires BIGINT NOT NULL,
    at BIGINT NOT NULL,
    state TEXT NOT NULL,
    cause TEXT,
    PRIMARY KEY (job_id, series, last_seconds, shard)
);

-- What a shard wrote to DAPHNIS_OUTPUT. Most shards write nothing, and have no row.
CREATE TABLE outputs (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    output TEXT NOT NULL,
    PRIMARY KEY (seconds, job_id, series, shard)
);

-- The upstream runs that a run was given, as JSON. The highest `ord` stands.
CREATE TABLE inputs (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    ord BIGINT NOT NULL,
    upstream TEXT NOT NULL,
    PRIMARY KEY (seconds, job_id, series)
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
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    shard BIGINT NOT NULL,
    hash TEXT NOT NULL,
    shard_key TEXT NOT NULL,
    PRIMARY KEY (seconds, job_id, series, shard)
) WITHOUT ROWID;
CREATE INDEX shard_keys_by_hash ON shard_keys (job_id, hash);

-- Each run in which a shard has failed, timed out or been lost.
CREATE TABLE failures (
    seconds BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    series BIGINT NOT NULL,
    at BIGINT NOT NULL, -- when a shard of it last went wrong
    has_key BIGINT NOT NULL,
    status BIGINT NOT NULL, -- 0: no run has succeeded since; 1: one has; 2: this run is repaired or acknowledged
    acknowledged_by TEXT,
    PRIMARY KEY (job_id, seconds, series)
) WITHOUT ROWID;
CREATE INDEX failures_current ON failures (job_id, seconds) WHERE status = 0;

-- An ordered run of this scheduled time has had a success, and may have repaired a failure. A server has yet to check.
CREATE TABLE repair_checks (
    job_id BIGINT NOT NULL,
    seconds BIGINT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (job_id, seconds, at)
) WITHOUT ROWID;

CREATE TABLE silences (
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    ends_at BIGINT NOT NULL,
    silence TEXT NOT NULL,
    PRIMARY KEY (namespace, id)
);

-- The deliveries of one part keep their order, and wait for no others. A part is a recipient, or a PagerDuty incident.
ALTER TABLE deliveries ADD COLUMN part TEXT NOT NULL DEFAULT '';

-- A trusted channel may post to the server's loopback. Format 1 did not record who made a channel, so one is trusted if
-- only admins of the cluster have ever applied to its namespace.
ALTER TABLE channels ADD COLUMN is_trusted BIGINT NOT NULL DEFAULT 0;
UPDATE channels SET is_trusted = 1 WHERE NOT EXISTS (
    SELECT 1 FROM audit WHERE audit.namespace = channels.namespace AND action = 'apply' AND result <> 'denied'
    AND actor <> 'admin' AND actor NOT IN (SELECT name FROM tokens WHERE tokens.namespace IS NULL AND role = 'admin')
);

-- When a server found the executor gone.
ALTER TABLE incarnations ADD COLUMN lost_at BIGINT;

-- How often the journal has been moved here. The store has the same number, so a backup that is put back shows.
CREATE TABLE history_marks (
    namespace TEXT PRIMARY KEY,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL
);

-- The highest count that a server has seen in the store, so that an old copy of the store shows.
CREATE TABLE store_marks (
    namespace TEXT NOT NULL,
    created_at BIGINT NOT NULL, -- of the namespace's nodes
    highest BIGINT NOT NULL,
    PRIMARY KEY (namespace, created_at)
);

-- People who have signed in through OpenID Connect.
CREATE TABLE logins (
    hash TEXT PRIMARY KEY,
    nonce TEXT NOT NULL UNIQUE, -- so that no answer of the provider counts twice
    name TEXT NOT NULL,
    group_names TEXT NOT NULL, -- a JSON list
    expires_at BIGINT NOT NULL
);

CREATE TABLE drills (
    namespace TEXT NOT NULL,
    id TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    revision BIGINT NOT NULL, -- of two servers that make the same change, only the first succeeds
    drill TEXT NOT NULL,
    report TEXT, -- once the drill has ended
    PRIMARY KEY (namespace, id)
);

-- The rows of format 1 are copied from here on.
INSERT INTO jobs
SELECT job_id, namespace, uid, job, min(job_id) OVER (PARTITION BY namespace, job), min(job_id) OVER (PARTITION BY namespace)
FROM (SELECT row_number() OVER (ORDER BY namespace, uid) AS job_id, namespace, uid, min(job) AS job
    FROM old_runs GROUP BY namespace, uid) AS numbered;
INSERT INTO job_ids SELECT count(*) FROM jobs;

CREATE TABLE old_states (name TEXT PRIMARY KEY, code BIGINT NOT NULL);
INSERT INTO old_states VALUES ('succeeded', 1), ('queued', 2), ('running', 3), ('stopping', 4), ('failed', 5),
    ('timed_out', 6), ('stopped', 7), ('lost', 8), ('skipped', 9), ('missed', 10);

-- An id looks like 20270131T183000Z-m4. The two databases have no date function in common, so the days are counted
-- here, in years that begin in March. 719469 is the count for the last day before 1970.
CREATE TABLE old_ids (run TEXT PRIMARY KEY, seconds BIGINT NOT NULL, series BIGINT NOT NULL) WITHOUT ROWID;
INSERT INTO old_ids
SELECT run, 86400 * (365 * y + y / 4 - y / 100 + y / 400 + (153 * m + 2) / 5 + d - 719469) + of_day, series
FROM (SELECT run,
        CAST(substr(run, 1, 4) AS BIGINT) - CASE WHEN substr(run, 5, 2) < '03' THEN 1 ELSE 0 END AS y,
        (CAST(substr(run, 5, 2) AS BIGINT) + 9) % 12 AS m,
        CAST(substr(run, 7, 2) AS BIGINT) AS d,
        3600 * CAST(substr(run, 10, 2) AS BIGINT) + 60 * CAST(substr(run, 12, 2) AS BIGINT)
            + CAST(substr(run, 14, 2) AS BIGINT) AS of_day,
        CASE WHEN length(run) = 16 THEN 0 ELSE 4 * CAST(substr(run, 19) AS BIGINT)
            + CASE substr(run, 18, 1) WHEN 'm' THEN 1 WHEN 'u' THEN 2 ELSE 3 END END AS series
    FROM (SELECT DISTINCT run FROM old_runs) AS ids) AS parts;

INSERT INTO runs
SELECT seconds, job_id, series, name_id, namespace_id,
    CASE WHEN series = 0 OR begun_at < 1000 * seconds THEN 1000 * seconds ELSE begun_at END, revision, shards, participants,
    param, CASE WHEN series = 0 AND begun_at > 1000 * seconds THEN begun_at END
FROM old_runs CROSS JOIN old_ids USING (run) CROSS JOIN jobs USING (namespace, uid) ORDER BY 1, 2, 3;

INSERT INTO stretches
SELECT seconds, job_id, old_ids.series, shard, last_at / 1000, fires, at, state, cause
FROM old_stretches CROSS JOIN old_ids USING (run) CROSS JOIN jobs USING (namespace, uid);

-- An attempt shares the row of its shard by the rule that later events of it will follow: see `shares_row`.
INSERT INTO shard_rows
SELECT seconds, job_id, series, s.shard, 0, ord, s.seq, at - 1000 * seconds,
    (SELECT code FROM old_states WHERE name = s.state), cause, checkpoint, s.stage,
    fence, a.seq - fence, slot, number, executor, (SELECT code FROM old_states WHERE name = a.state), hook_only,
    exit_code, message, started_at - 1000 * seconds, ended_at - 1000 * seconds, log_bytes, NULL, NULL
FROM old_shards AS s CROSS JOIN old_ids ON old_ids.run = s.run
CROSS JOIN jobs ON (jobs.namespace, jobs.uid) = (s.namespace, s.uid)
LEFT JOIN old_attempts AS a ON (a.namespace, a.run, a.uid, a.shard) = (s.namespace, s.run, s.uid, s.shard)
    AND ord = series / 4 AND number = 1 AND a.stage IS NULL AND hook_only = 0
    AND NOT EXISTS (SELECT 1 FROM old_attempts AS earlier WHERE earlier.fence < a.fence
        AND (earlier.namespace, earlier.run, earlier.uid, earlier.shard) = (a.namespace, a.run, a.uid, a.shard))
ORDER BY 1, 2, 3, 4;

INSERT INTO shard_rows
SELECT seconds, job_id, series, shard, fence, NULL, NULL, NULL, NULL, NULL, NULL, stage,
    fence, seq - fence, slot, number, executor, (SELECT code FROM old_states WHERE name = a.state), hook_only,
    exit_code, message, started_at - 1000 * seconds, ended_at - 1000 * seconds, log_bytes, NULL, NULL
FROM old_attempts AS a CROSS JOIN old_ids USING (run) CROSS JOIN jobs USING (namespace, uid)
WHERE NOT EXISTS (SELECT 1 FROM shard_rows AS own WHERE own.fence = a.fence
    AND (own.seconds, own.job_id, own.series, own.shard) = (old_ids.seconds, jobs.job_id, old_ids.series, a.shard));

CREATE TABLE old_successes (job_id BIGINT PRIMARY KEY, last_seconds BIGINT NOT NULL, last_at BIGINT NOT NULL);
INSERT INTO old_successes
SELECT job_id, max(seconds), max(at) FROM (SELECT job_id, seconds, 1000 * seconds + max(changed) AS at
    FROM runs CROSS JOIN shard_rows USING (seconds, job_id, series) WHERE state = 1
    GROUP BY seconds, job_id, series HAVING count(*) = max(shards)) AS whole GROUP BY job_id;

INSERT INTO failures
SELECT seconds, job_id, series, at, 0, CASE WHEN seconds <= last_seconds AND at <= last_at THEN 1 ELSE 0 END, NULL
FROM (SELECT seconds, job_id, series, 1000 * seconds + max(changed) AS at FROM shard_rows WHERE state IN (5, 6, 8)
    GROUP BY seconds, job_id, series) AS failed LEFT JOIN old_successes USING (job_id);

INSERT INTO repair_checks
SELECT DISTINCT job_id, seconds, 0 FROM failures CROSS JOIN runs USING (seconds, job_id) WHERE runs.series <> failures.series;

DROP TABLE old_successes;
DROP TABLE old_runs;
DROP TABLE old_shards;
DROP TABLE old_attempts;
DROP TABLE old_stretches;
DROP TABLE old_states;
DROP TABLE old_ids;

CREATE INDEX runs_by_time ON runs (namespace_id, begun_at);
CREATE INDEX runs_by_job ON runs (name_id, begun_at);
CREATE INDEX reordered_by_time ON runs (namespace_id, ordered_at) WHERE ordered_at IS NOT NULL;
CREATE INDEX reordered_by_job ON runs (name_id, ordered_at) WHERE ordered_at IS NOT NULL;
CREATE INDEX stretches_by_run ON stretches (seconds, job_id, series);
CREATE INDEX shards_queued ON shard_rows (job_id) WHERE state = 2;
-- The key finds the attempts that ran within ten minutes of their scheduled time. A report finds the others here.
CREATE INDEX attempts_ended_late ON shard_rows ((1000 * seconds + ended)) WHERE ended > 600000;
CREATE INDEX attempts_unfinished ON shard_rows (job_id) WHERE fence IS NOT NULL AND ended IS NULL;

CREATE VIEW shards AS
SELECT seconds, job_id, series, shard, ord, 1000 * seconds + changed AS at, cause, stage, checkpoint,
    CASE state WHEN 1 THEN 'succeeded' WHEN 2 THEN 'queued' WHEN 3 THEN 'running' WHEN 4 THEN 'stopping' WHEN 5 THEN 'failed'
        WHEN 6 THEN 'timed_out' WHEN 7 THEN 'stopped' WHEN 8 THEN 'lost' WHEN 9 THEN 'skipped' WHEN 10 THEN 'missed' END AS state
FROM shard_rows WHERE part = 0;

CREATE VIEW attempts AS
SELECT seconds, job_id, series, shard, part, fence, slot, number, executor, hook_only, exit_code, message, log_bytes,
    peak_memory, cpu_ms, 1000 * seconds + started AS started_at, 1000 * seconds + ended AS ended_at,
    CASE WHEN part > 0 THEN stage END AS stage,
    CASE attempt_state WHEN 1 THEN 'succeeded' WHEN 2 THEN 'queued' WHEN 3 THEN 'running' WHEN 4 THEN 'stopping' WHEN 5 THEN 'failed'
        WHEN 6 THEN 'timed_out' WHEN 7 THEN 'stopped' WHEN 8 THEN 'lost' WHEN 9 THEN 'skipped' WHEN 10 THEN 'missed' END AS state
FROM shard_rows WHERE fence IS NOT NULL;

CREATE VIEW unfinished_attempts AS
SELECT attempts.* FROM shard_rows INDEXED BY attempts_unfinished
CROSS JOIN attempts USING (seconds, job_id, series, shard, part)
WHERE shard_rows.fence IS NOT NULL AND shard_rows.ended IS NULL;
