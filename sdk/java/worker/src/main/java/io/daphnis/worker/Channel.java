package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;

/** The pair of named pipes to the executor. It uses plain streams, since an interrupt would close an NIO channel. */
final class Channel implements Uplink {
    private static final String SHUTTING_DOWN = "the worker is shutting down";

    private final BufferedReader in;
    private final Outbox outbox = new Outbox();

    // Guarded by this.
    private final Map<Long, CompletableFuture<Void>> requests = new HashMap<>();
    private long lastRequest;
    private boolean shutDown;

    private Channel(InputStream in) {
        this.in = new BufferedReader(new InputStreamReader(in, UTF_8));
    }

    static Channel open() {
        String inPath = System.getenv("DAPHNIS_WORKER_IN");
        String outPath = System.getenv("DAPHNIS_WORKER_OUT");
        if (inPath == null || outPath == null) {
            throw new IllegalStateException("this program is a Daphnis worker, so an executor must start it: "
                    + "give its command as handler.worker in a job file");
        }
        try {
            Channel channel = new Channel(new FileInputStream(inPath));
            channel.startWriter(new FileOutputStream(outPath));
            return channel;
        } catch (IOException error) {
            throw new UncheckedIOException("cannot open the channel to the executor: " + error.getMessage(), error);
        }
    }

    /** Says hello, and serves calls until the executor asks for a shutdown. */
    void serve(Catalog catalog) {
        Dispatcher dispatcher = new Dispatcher(catalog, this);
        send(Messages.hello());
        try {
            for (JsonObject message = read(); !is(message, "shutdown"); message = read()) {
                if (is(message, "reply")) {
                    reply(message.get("request").getAsLong(), Messages.text(message, "error"));
                } else {
                    dispatcher.accept(message);
                }
            }
        } catch (Throwable error) {
            abandon(error);
        }
        dispatcher.close();
        refuseRequests();
        awaitWritten();
    }

    @Override
    public void awaitWritten() {
        outbox.awaitWritten();
    }

    @Override
    public void send(JsonObject message) {
        outbox.send(message);
    }

    @Override
    public void log(long id, String text) {
        outbox.log(id, text);
    }

    @Override
    public void setSchedule(String job, String schedule) throws ScheduleException, InterruptedException {
        CompletableFuture<Void> reply = new CompletableFuture<>();
        JsonObject request;
        synchronized (this) {
            if (shutDown) {
                throw new ScheduleException(SHUTTING_DOWN);
            }
            request = Messages.setSchedule(++lastRequest, job, schedule);
            requests.put(lastRequest, reply);
        }
        send(request);
        try {
            reply.get();
        } catch (ExecutionException refusal) {
            throw new ScheduleException(refusal.getCause().getMessage());
        }
    }

    @Override
    public List<UpstreamShard> readUpstream(String path) {
        return UpstreamFile.read(path);
    }

    private synchronized void reply(long request, String error) {
        CompletableFuture<Void> reply = requests.remove(request);
        if (reply != null && error != null) {
            reply.completeExceptionally(new Failure(error));
        } else if (reply != null) {
            reply.complete(null);
        }
    }

    private synchronized void refuseRequests() {
        shutDown = true;
        new ArrayList<>(requests.keySet()).forEach(request -> reply(request, SHUTTING_DOWN));
    }

    private JsonObject read() throws IOException {
        String line = in.readLine();
        if (line == null) {
            throw new IOException("the executor closed the channel");
        }
        return JsonParser.parseString(line).getAsJsonObject();
    }

    private static boolean is(JsonObject message, String type) {
        return type.equals(Messages.text(message, "type"));
    }

    private void startWriter(OutputStream pipe) {
        Thread writer = new Thread(
                () -> {
                    try {
                        outbox.writeTo(pipe);
                    } catch (Throwable error) {
                        abandon(error);
                    }
                },
                "daphnis-writer");
        writer.setDaemon(true);
        writer.start();
    }

    /** The shards may soon run elsewhere, so this waits for nothing: no shutdown hook, no lock on System.err. */
    private static void abandon(Throwable cause) {
        try {
            new PrintStream(new FileOutputStream(FileDescriptor.err), true).println("daphnis worker: " + cause);
        } finally {
            Runtime.getRuntime().halt(1);
        }
    }
}
