package io.daphnis.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.stream.Collectors;

/** Plays the executor to one real worker process, over named pipes. */
final class StandIn {
    static final String WORKER_JAR = "../worker/target/daphnis-worker.jar";

    /** Nulls are kept, because a null in the context does not mean the same as a missing key. */
    private static final Gson GSON = new GsonBuilder().serializeNulls().create();

    private final Path folder;
    private final Process process;
    private final OutputStream toWorker;
    private final BlockingQueue<String> fromWorker = new LinkedBlockingQueue<>();
    private final List<JsonObject> unclaimed = new ArrayList<>();
    private final Map<Long, StringBuilder> logs = new HashMap<>();
    private final RandomAccessFile inPipe;
    private final RandomAccessFile outPipe;
    private long lastId;

    StandIn(Path folder, Map<String, String> environment, String... javaArguments) throws Exception {
        this.folder = folder;
        String in = folder.resolve("in").toString();
        String out = folder.resolve("out").toString();
        assertEquals(0, new ProcessBuilder("mkfifo", in, out).start().waitFor());
        // Opened both ways, so that no open blocks.
        inPipe = new RandomAccessFile(in, "rw");
        outPipe = new RandomAccessFile(out, "rw");
        toWorker = new FileOutputStream(inPipe.getFD());
        InputStream pipe = new FileInputStream(out);

        ProcessBuilder builder =
                java(javaArguments).redirectOutput(folder.resolve("output").toFile());
        builder.environment().put("DAPHNIS_WORKER_IN", in);
        builder.environment().put("DAPHNIS_WORKER_OUT", out);
        builder.environment()
                .put("LEDGER", Files.createFile(folder.resolve("ledger")).toString());
        builder.environment().put("LC_ALL", "C");
        builder.environment().putAll(environment);
        process = builder.start();

        Thread reader = new Thread(() -> {
            try (BufferedReader lines = new BufferedReader(new InputStreamReader(pipe, UTF_8))) {
                lines.lines().forEach(fromWorker::add);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
        reader.setDaemon(true);
        reader.start();
    }

    static ProcessBuilder java(String... arguments) {
        List<String> command = new ArrayList<>(Arrays.asList(System.getProperty("java.home") + "/bin/java", "-Xmx64m"));
        command.addAll(Arrays.asList(arguments));
        return new ProcessBuilder(command).redirectErrorStream(true);
    }

    static JsonObject object(Object... keysAndValues) {
        JsonObject object = new JsonObject();
        for (int index = 0; index < keysAndValues.length; index += 2) {
            object.add((String) keysAndValues[index], GSON.toJsonTree(keysAndValues[index + 1]));
        }
        return object;
    }

    void send(Object... keysAndValues) throws IOException {
        toWorker.write((object(keysAndValues) + "\n").getBytes(UTF_8));
    }

    void hello() throws Exception {
        assertEquals(object("type", "hello", "protocol", 1), receive());
    }

    long run(String handler, Object... overrides) throws IOException {
        send("type", "run", "id", ++lastId, "handler", handler, "context", context(overrides));
        return lastId;
    }

    /** Runs a hook to its end. */
    String hook(String hook, String handler, Long of, String cause) throws Exception {
        JsonObject context = context("stop_cause", cause);
        send("type", "hook", "id", ++lastId, "hook", hook, "handler", handler, "of", of, "context", context);
        return done(lastId);
    }

    /** Runs a handler to its end. */
    String call(String handler, Object... overrides) throws Exception {
        return done(run(handler, overrides));
    }

    /** Returns why the handler cannot be loaded, or null. */
    String load(String handler) throws Exception {
        send("type", "load", "job", "settle", "handler", handler);
        JsonObject answer = next("loaded");
        return answer.has("error") && !answer.get("error").isJsonNull()
                ? answer.get("error").getAsString()
                : null;
    }

    void cancel(long id) throws IOException {
        send("type", "cancel", "id", id);
    }

    /** {@code ok}, {@code failed} or {@code unavailable}, then the message. */
    String done(long id) throws Exception {
        JsonObject done = claim(message -> isDone(message, id));
        JsonElement message = done.get("message");
        String ending = done.get("ok").getAsBoolean() ? "ok" : "failed";
        if (done.has("unavailable")) {
            assertEquals("failed true", ending + " " + done.get("unavailable"));
            ending = "unavailable";
        }
        return ending + (message.isJsonNull() ? "" : ": " + message.getAsString());
    }

    boolean sawDone(long id) {
        return unclaimed.stream().anyMatch(message -> isDone(message, id));
    }

    JsonObject next(String type) throws Exception {
        return claim(message -> message.get("type").getAsString().equals(type));
    }

    void reply(JsonObject request, String error) throws IOException {
        send("type", "reply", "request", request.get("request"), "error", error);
    }

    String log(long id) {
        return logs.getOrDefault(id, new StringBuilder()).toString();
    }

    String lastLog() {
        return log(lastId);
    }

    void awaitLog(long id, String text) throws Exception {
        while (!log(id).contains(text)) {
            file(receive());
        }
    }

    /** The worker's own standard output and error. */
    String output() throws IOException {
        return new String(Files.readAllBytes(folder.resolve("output")), UTF_8);
    }

    /** One field of each line of the ledger. */
    List<String> ledger(int field) throws IOException {
        return Files.readAllLines(folder.resolve("ledger")).stream()
                .map(line -> line.split(" ")[field])
                .collect(Collectors.toList());
    }

    void awaitEvent(String event) throws Exception {
        while (!ledger(0).contains(event)) {
            Thread.sleep(5);
        }
    }

    int shutDown() throws Exception {
        send("type", "shutdown");
        return exitStatus();
    }

    void endInput() throws IOException {
        inPipe.close();
    }

    int exitStatus() throws InterruptedException {
        return process.waitFor();
    }

    void kill() throws Exception {
        process.destroyForcibly().waitFor();
        inPipe.close();
        outPipe.close();
    }

    private static JsonObject context(Object... overrides) {
        JsonObject context = JsonParser.parseString("{namespace: ns, job: settle, run: r1, stage: '', executor: e1,"
                        + " shard: 1, shard_count: 3, shard_param: '', param: '', attempt: 1, fence: 9007199254740993,"
                        + " scheduled_at: '2027-01-31T18:30:00Z', checkpoint: null, grace_ms: 10000, stop_cause: null,"
                        + " from_the_future: [1]}")
                .getAsJsonObject();
        object(overrides).entrySet().forEach(entry -> context.add(entry.getKey(), entry.getValue()));
        return context;
    }

    private static boolean isDone(JsonObject message, long id) {
        return message.get("type").getAsString().equals("done")
                && message.get("id").getAsLong() == id;
    }

    private JsonObject claim(Predicate<JsonObject> wanted) throws Exception {
        for (int index = 0; ; index++) {
            while (index == unclaimed.size()) {
                file(receive());
            }
            if (wanted.test(unclaimed.get(index))) {
                return unclaimed.remove(index);
            }
        }
    }

    private void file(JsonObject message) {
        if (message.get("type").getAsString().equals("log")) {
            logs.computeIfAbsent(message.get("id").getAsLong(), id -> new StringBuilder())
                    .append(message.get("text").getAsString());
        } else {
            unclaimed.add(message);
        }
    }

    private JsonObject receive() throws Exception {
        String line;
        while ((line = fromWorker.poll(1, TimeUnit.SECONDS)) == null) {
            if (!process.isAlive()) {
                throw new AssertionError("the worker has ended:\n" + output());
            }
        }
        assertTrue(line.getBytes(UTF_8).length < 1 << 20, "a line is over the limit");
        return JsonParser.parseString(line).getAsJsonObject();
    }
}
