package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * One attempt of a handler, for a unit test. It runs as it would under an executor, on a thread of its own, and what it
 * and its hooks report is kept for the test to inspect.
 */
public final class TestCall {
    private static final long RUN_ID = 1;

    private final Recording recording = new Recording();
    private final JsonObject fields = new JsonObject();
    private final Dispatcher dispatcher;
    private final String handler;
    private long lastId = RUN_ID;
    private boolean started;

    /** Attempt 1 of shard 0 of 1, in a job named after the handler, with no parameters and a grace of 10 s. */
    public TestCall(Worker worker, String handler) {
        this.dispatcher = new Dispatcher(worker.catalog(), recording);
        this.handler = handler;
        namespace("default").job(handler).runId("test-run").stage("").executor("test-executor");
        shard(0, 1).shardParam("").param("").attempt(1).fence(1);
        scheduledAt(Instant.parse("2030-01-01T00:00:00Z")).grace(Duration.ofSeconds(10));
        // The recording gives the upstream shards itself, so the path names no file.
        with("previous_scheduled_at", "").with("upstream", "test-upstream");
    }

    public TestCall namespace(String namespace) {
        return with("namespace", namespace);
    }

    public TestCall job(String job) {
        return with("job", job);
    }

    public TestCall runId(String run) {
        return with("run", run);
    }

    public TestCall stage(String stage) {
        return with("stage", stage);
    }

    public TestCall executor(String executor) {
        return with("executor", executor);
    }

    public TestCall shard(int shard, int shardCount) {
        return with("shard", shard).with("shard_count", shardCount);
    }

    public TestCall shardParam(String shardParam) {
        return with("shard_param", shardParam);
    }

    /** Makes this attempt the listing of its run: shard 0 of 0, with no shard parameter. */
    public TestCall listing() {
        return with("is_listing", true).shard(0, 0).shardParam("");
    }

    public TestCall param(String param) {
        return with("param", param);
    }

    public TestCall scheduledAt(Instant scheduledAt) {
        return with("scheduled_at", scheduledAt);
    }

    /** Without this, the date is that of {@link #scheduledAt} in UTC. */
    public TestCall scheduledDate(LocalDate scheduledDate) {
        return with("scheduled_date", scheduledDate);
    }

    public TestCall previousScheduledAt(Instant previousScheduledAt) {
        return with("previous_scheduled_at", previousScheduledAt);
    }

    /** The shards of the runs that this one comes after, in the order that the handler gets them. */
    public TestCall upstream(UpstreamShard... shards) {
        recording.giveUpstream(Arrays.asList(shards));
        return this;
    }

    public TestCall attempt(int attempt) {
        return with("attempt", attempt);
    }

    public TestCall fence(long fence) {
        return with("fence", fence);
    }

    public TestCall grace(Duration grace) {
        return with("grace_ms", grace.toMillis());
    }

    /** The checkpoint that an earlier attempt left. */
    public TestCall checkpoint(byte[] data) {
        return with("checkpoint", Base64.getEncoder().encodeToString(data));
    }

    public TestCall checkpoint(String text) {
        return checkpoint(text.getBytes(UTF_8));
    }

    /** Makes {@link Context#setSchedule} fail with this error. */
    public TestCall refuseSchedules(String error) {
        recording.refuseSchedules(error);
        return this;
    }

    /** Runs the handler to its end. */
    public Outcome run() throws InterruptedException {
        return start().await();
    }

    /** Starts the handler and returns. */
    public TestCall start() {
        if (started) {
            throw new IllegalStateException("a TestCall is one attempt, and this one has been started");
        }
        started = true;
        dispatcher.accept(message("run", RUN_ID));
        return this;
    }

    /** Waits until the log contains this text, and fails if the handler ends first. */
    public TestCall awaitLog(String text) throws InterruptedException {
        requireStarted();
        recording.await(() -> log().contains(text) || recording.outcome(RUN_ID).isPresent(), Long.MAX_VALUE);
        if (!log().contains(text)) {
            throw new AssertionError("the handler ended (" + await() + ") without logging '" + text + "'");
        }
        return this;
    }

    /** Waits for the handler to end. */
    public Outcome await() throws InterruptedException {
        requireStarted();
        dispatcher.close();
        return outcome(RUN_ID, "the handler", Long.MAX_VALUE);
    }

    /** Cancels the handler, with no hooks. */
    public TestCall cancel() {
        requireStarted();
        dispatcher.accept(Messages.about(RUN_ID, "cancel"));
        return this;
    }

    /**
     * Stops the handler as an executor does: the before hook, the cancel, the post hook. It fails if a hook does, or if
     * any of the three outlasts the grace.
     */
    public Outcome forceStop(String cause) throws InterruptedException {
        requireStarted();
        try {
            requireOk(hook(Registration.BEFORE_FORCE_STOP, cause));
            cancel();
            Outcome outcome = outcome(RUN_ID, "the cancelled handler, or a thread that it started,", graceMillis());
            requireOk(hook(Registration.POST_FORCE_STOP, cause));
            return outcome;
        } finally {
            cancel();
            dispatcher.close();
        }
    }

    /** Runs this hook alone. */
    public Outcome beforeForceStop(String cause) throws InterruptedException {
        dispatcher.close();
        return hook(Registration.BEFORE_FORCE_STOP, cause);
    }

    /** Runs this hook alone, as a fresh worker does after a kill. */
    public Outcome postForceStop(String cause) throws InterruptedException {
        dispatcher.close();
        return hook(Registration.POST_FORCE_STOP, cause);
    }

    /** All that the handler and its hooks have logged or printed. */
    public String log() {
        return String.join("", recording.all("log", log -> Messages.text(log, "text")));
    }

    /** The latest checkpoint: the last one saved, or else the one given. */
    public Optional<byte[]> checkpoint() {
        return Optional.ofNullable(encodedCheckpoint()).map(Base64.getDecoder()::decode);
    }

    public Optional<String> checkpointText() {
        return checkpoint().map(bytes -> new String(bytes, UTF_8));
    }

    /** The last output that the handler set. That of a hook does not count. */
    public Optional<String> output() {
        return recording.all("output", output -> output).stream()
                .filter(output -> output.get("id").getAsLong() == RUN_ID)
                .map(output -> Messages.text(output, "text"))
                .reduce((earlier, later) -> later);
    }

    /** Every key that the handler gave to {@code addShards}, in order, with repeated and empty ones. */
    public List<String> shardKeys() {
        List<String> keys = new ArrayList<>();
        for (JsonObject shards : recording.all("shards", message -> message)) {
            shards.getAsJsonArray("keys").forEach(key -> keys.add(key.getAsString()));
        }
        return keys;
    }

    /** The message of each report of progress, or null where it had none. */
    public List<String> progress() {
        return recording.all("progress", progress -> Messages.text(progress, "message"));
    }

    /** Each alarm, as {@code level: title: message}. */
    public List<String> alarms() {
        return recording.all("alarm", alarm -> joined(alarm, "level", "title", "message"));
    }

    /** Each accepted change, as {@code job: schedule}. */
    public List<String> scheduleChanges() {
        return recording.all("set_schedule", change -> joined(change, "job", "schedule"));
    }

    private TestCall with(String field, Object value) {
        fields.addProperty(field, value.toString());
        return this;
    }

    private JsonObject message(String type, long id) {
        JsonObject context = fields.deepCopy();
        context.addProperty("checkpoint", encodedCheckpoint());
        if (!context.has("scheduled_date")) {
            Instant scheduledAt = Instant.parse(Messages.text(context, "scheduled_at"));
            context.addProperty(
                    "scheduled_date",
                    scheduledAt.atOffset(ZoneOffset.UTC).toLocalDate().toString());
        }
        JsonObject message = Messages.about(id, type);
        message.addProperty("handler", handler);
        message.add("context", context);
        return message;
    }

    private String encodedCheckpoint() {
        List<String> saved = recording.all("checkpoint", checkpoint -> Messages.text(checkpoint, "data"));
        return saved.isEmpty() ? Messages.text(fields, "checkpoint") : saved.get(saved.size() - 1);
    }

    private Outcome hook(String hook, String cause) throws InterruptedException {
        JsonObject message = message("hook", ++lastId);
        message.addProperty("hook", hook);
        message.addProperty("of", RUN_ID);
        message.getAsJsonObject("context").addProperty("stop_cause", cause);
        dispatcher.accept(message);
        return outcome(lastId, hook, graceMillis());
    }

    private Outcome outcome(long id, String what, long millis) throws InterruptedException {
        recording.await(() -> recording.outcome(id).isPresent(), millis);
        return recording.outcome(id).orElseThrow(() -> new AssertionError(what + " did not end within the grace"));
    }

    private long graceMillis() {
        return fields.get("grace_ms").getAsLong();
    }

    private void requireStarted() {
        if (!started) {
            throw new IllegalStateException("call start() first");
        }
    }

    private static void requireOk(Outcome hook) {
        if (!hook.ok()) {
            throw new AssertionError("a hook " + hook);
        }
    }

    private static String joined(JsonObject message, String... names) {
        return Arrays.stream(names).map(name -> Messages.text(message, name)).collect(Collectors.joining(": "));
    }
}
