package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.Arrays;
import java.util.Base64;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/** What a handler or a hook is given, and its way back to the executor. Any thread may use it. */
public final class Context {
    /** The most that {@link #saveCheckpoint(byte[])} takes. */
    public static final int MAX_CHECKPOINT_BYTES = 4096;

    /** The most that {@link #setOutput} takes, as UTF-8. */
    public static final int MAX_OUTPUT_BYTES = 4096;

    /** The most that a key of {@link #addShards(Iterable)} holds, as UTF-8. */
    public static final int MAX_KEY_BYTES = 4096;

    private final Call call;
    private final JsonObject fields;
    private final Object checkpointLock = new Object();
    private volatile byte[] checkpoint;

    /** The file can be large, so threads that ask at the same time wait for one read. */
    private final Object upstreamLock = new Object();

    private List<UpstreamShard> upstream;

    Context(Call call, JsonObject fields) {
        this.call = call;
        this.fields = fields;
        String encoded = Messages.text(fields, "checkpoint");
        this.checkpoint = encoded == null ? null : Base64.getDecoder().decode(encoded);
    }

    public String namespace() {
        return fields.get("namespace").getAsString();
    }

    public String job() {
        return fields.get("job").getAsString();
    }

    /** The run's id, which is the same on all shards and attempts. */
    public String run() {
        return fields.get("run").getAsString();
    }

    /** Empty if the job has no stages. */
    public String stage() {
        return fields.get("stage").getAsString();
    }

    public String executor() {
        return fields.get("executor").getAsString();
    }

    /** From 0. */
    public int shard() {
        return fields.get("shard").getAsInt();
    }

    public int shardCount() {
        return fields.get("shard_count").getAsInt();
    }

    /** Empty if there is none. */
    public String shardParam() {
        return fields.get("shard_param").getAsString();
    }

    /** Whether this attempt lists the run's shards. If so, the shard and the shard count are 0. */
    public boolean isListing() {
        return Boolean.parseBoolean(Messages.text(fields, "is_listing"));
    }

    /** Empty if there is none. */
    public String param() {
        return fields.get("param").getAsString();
    }

    /** The fire's own time, however late the attempt starts. */
    public Instant scheduledAt() {
        return Instant.parse(fields.get("scheduled_at").getAsString());
    }

    /**
     * The date of {@link #scheduledAt} in the job's zone.
     *
     * @throws ContextException if the executor is too old to give it
     */
    public LocalDate scheduledDate() {
        return LocalDate.parse(sent("scheduled_date"));
    }

    /**
     * The schedule's previous fire, if there is one.
     *
     * @throws ContextException if the executor is too old to give it
     */
    public Optional<Instant> previousScheduledAt() {
        return Optional.ofNullable(sent("previous_scheduled_at"))
                .filter(text -> !text.isEmpty())
                .map(Instant::parse);
    }

    /**
     * Each shard of each run that this one comes {@code after}, by job and then shard. The first use reads a file.
     *
     * @throws ContextException if the results are not known, or if the executor is too old to give them
     */
    public List<UpstreamShard> upstream() {
        synchronized (upstreamLock) {
            if (upstream == null) {
                String path = sent("upstream");
                upstream = path == null
                        ? Collections.emptyList()
                        : Collections.unmodifiableList(call.uplink().readUpstream(path));
            }
            return upstream;
        }
    }

    /** From 1 within the stage. */
    public int attempt() {
        return fields.get("attempt").getAsInt();
    }

    /** Rises with every attempt of this shard, so that another system can refuse a stale one. */
    public long fence() {
        return fields.get("fence").getAsLong();
    }

    /** The time from the cancel to the kill, and the limit for each hook. */
    public Duration grace() {
        return Duration.ofMillis(fields.get("grace_ms").getAsLong());
    }

    /** In hooks: {@code operator}, {@code timeout}, {@code stalled}, {@code replaced} or {@code shutdown}. */
    public Optional<String> stopCause() {
        return Optional.ofNullable(Messages.text(fields, "stop_cause"));
    }

    /** Whether the call has been asked to end. Unlike a thread's interrupt flag, it stays set. */
    public boolean cancelled() {
        return call.cancelled();
    }

    /** Sleeps, and throws if the call is or becomes cancelled. */
    public void sleep(Duration duration) throws InterruptedException {
        if (call.cancellation().await(duration.toMillis(), TimeUnit.MILLISECONDS)) {
            throw new InterruptedException("cancelled");
        }
    }

    /** Returns when the call is cancelled. It throws only for an interrupt from elsewhere. */
    public void awaitCancellation() throws InterruptedException {
        try {
            call.cancellation().await();
        } catch (InterruptedException interrupt) {
            if (!cancelled()) {
                throw interrupt;
            }
            Thread.currentThread().interrupt();
        }
    }

    /** Adds a line to the attempt's log. */
    public void log(String line) {
        call.log().append(line + "\n");
    }

    /** A sign of life for the job's {@code stall_timeout}. */
    public void progress() {
        progress(null);
    }

    /** A sign of life for the job's {@code stall_timeout}, with a message for the log. */
    public void progress(String message) {
        call.uplink().send(Messages.progress(call.id(), message));
    }

    /** What this call last saved, or else what an earlier attempt or stage of the run did. */
    public Optional<byte[]> checkpoint() {
        return Optional.ofNullable(checkpoint).map(byte[]::clone);
    }

    /** The checkpoint as UTF-8 text. */
    public Optional<String> checkpointText() {
        return checkpoint().map(bytes -> new String(bytes, UTF_8));
    }

    /**
     * Saves bytes for the run's next attempt or stage.
     *
     * @throws IllegalArgumentException if there are more than {@link #MAX_CHECKPOINT_BYTES}
     */
    public void saveCheckpoint(byte[] data) {
        if (data.length > MAX_CHECKPOINT_BYTES) {
            throw new IllegalArgumentException(
                    "a checkpoint holds up to " + MAX_CHECKPOINT_BYTES + " bytes, and this one has " + data.length);
        }
        synchronized (checkpointLock) {
            checkpoint = data.clone();
            call.uplink().send(Messages.checkpoint(call.id(), checkpoint));
        }
    }

    /** Saves text as UTF-8. */
    public void saveCheckpoint(String text) {
        saveCheckpoint(text.getBytes(UTF_8));
    }

    /**
     * Sets the shard's result for downstream jobs. The last one counts, and only if the attempt succeeds.
     *
     * @throws IllegalArgumentException if the text is over {@link #MAX_OUTPUT_BYTES}, or has a NUL or a lone surrogate
     */
    public void setOutput(String text) {
        int bytes = text.getBytes(UTF_8).length;
        if (bytes > MAX_OUTPUT_BYTES) {
            throw new IllegalArgumentException(
                    "an output holds up to " + MAX_OUTPUT_BYTES + " bytes, and this one has " + bytes);
        }
        if (text.indexOf('\0') >= 0) {
            throw new IllegalArgumentException("an output cannot contain a NUL character");
        }
        // The encoding would otherwise put a question mark in its place, and downstream jobs would get other text.
        if (!UTF_8.newEncoder().canEncode(text)) {
            throw new IllegalArgumentException("the output has a lone surrogate, which UTF-8 cannot hold");
        }
        call.uplink().send(Messages.output(call.id(), text));
    }

    /**
     * In a listing, adds one shard to the run for each key. The keys count only if the attempt succeeds. After a bad key,
     * the keys before it stay listed.
     *
     * @throws IllegalStateException if this call is not a listing
     * @throws IllegalArgumentException if a key is over {@link #MAX_KEY_BYTES}, or has a line break, a NUL or a lone
     *     surrogate
     */
    public void addShards(Iterable<String> keys) {
        if (stopCause().isPresent()) {
            throw new IllegalStateException("addShards works only in a listing, and this call is a hook");
        }
        if (!isListing()) {
            throw new IllegalStateException(
                    "addShards works only in a listing; name this handler in the job's shards.from");
        }
        ShardKeys.send(keys, batch -> call.uplink().send(Messages.shards(call.id(), batch)));
    }

    /** The same as {@link #addShards(Iterable)}. */
    public void addShards(String... keys) {
        addShards(Arrays.asList(keys));
    }

    /** Reports something that a person should look at, at a level such as {@code warning} or {@code critical}. */
    public void alarm(String level, String title, String message) {
        // The executor would drop an alarm about a call that is done.
        call.uplink().send(Messages.alarm(call.over() ? null : call.id(), level, title, message));
    }

    /** Changes the schedule of a job in this namespace, and waits for the answer. */
    public void setSchedule(String job, String schedule) throws ScheduleException, InterruptedException {
        call.uplink().setSchedule(job, schedule);
    }

    /** An executor of version 0.1.0 leaves some keys out, and a call that does not ask for them must still run. */
    private String sent(String key) {
        if (!fields.has(key)) {
            throw new ContextException("the executor is too old to give " + key + "; upgrade it", null);
        }
        return Messages.text(fields, key);
    }
}
