package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** Writes messages on a thread of its own, with one flush per burst and a bounded backlog. */
final class Outbox {
    /** Text waits this long for more, unless a message or {@link #awaitWritten} comes behind it. */
    private static final long GATHER_MILLIS = 2;

    /** A text takes this much more room than its length, so that tiny writes cannot pile up. */
    private static final int TEXT_OVERHEAD = 64;

    private final BlockingQueue<Entry> entries = new LinkedBlockingQueue<>();

    /** Fair, so that a flood of output cannot hold back another call's {@code done}. */
    private final Semaphore room = new Semaphore(Messages.MAX_LINE_BYTES, true);

    private final Semaphore hurry = new Semaphore(0);

    void send(JsonObject message) {
        byte[] line = encode(message);
        add(new Entry(line, 0, null, line.length));
        hurry.release();
    }

    /** Adds text to a call's log. Its texts that wait together share a message. */
    void log(long id, String text) {
        add(new Entry(null, id, text, text.length() + TEXT_OVERHEAD));
    }

    /** Returns when all that was sent before is in the pipe. */
    void awaitWritten() {
        hurry.release();
        room.acquireUninterruptibly(Messages.MAX_LINE_BYTES);
        room.release(Messages.MAX_LINE_BYTES);
    }

    /** Ends only by throwing. */
    void writeTo(OutputStream pipe) throws IOException, InterruptedException {
        OutputStream out = new BufferedOutputStream(pipe, 64 * 1024);
        Map<Long, StringBuilder> texts = new LinkedHashMap<>();
        while (true) {
            Entry first = entries.take();
            if (first.line == null) {
                hurry.tryAcquire(GATHER_MILLIS, TimeUnit.MILLISECONDS);
            }
            hurry.drainPermits();
            int written = 0;
            for (Entry entry = first; entry != null; entry = entries.poll()) {
                if (entry.line == null) {
                    texts.computeIfAbsent(entry.id, id -> new StringBuilder()).append(entry.text);
                } else {
                    writeTexts(texts, out);
                    out.write(entry.line);
                }
                written += entry.size;
            }
            writeTexts(texts, out);
            out.flush();
            room.release(written);
        }
    }

    private void add(Entry entry) {
        room.acquireUninterruptibly(entry.size);
        entries.add(entry);
    }

    private static void writeTexts(Map<Long, StringBuilder> texts, OutputStream out) throws IOException {
        for (Map.Entry<Long, StringBuilder> call : texts.entrySet()) {
            String text = call.getValue().toString();
            for (int start = 0, end; start < text.length(); start = end) {
                end = Messages.pieceEnd(text, start);
                out.write(encode(Messages.log(call.getKey(), text.substring(start, end))));
            }
        }
        texts.clear();
    }

    private static byte[] encode(JsonObject message) {
        return (message + "\n").getBytes(UTF_8);
    }

    /** A whole message or, if the line is null, text for the log of a call. */
    private static final class Entry {
        final byte[] line;
        final long id;
        final String text;
        final int size;

        Entry(byte[] line, long id, String text, int size) {
            this.line = line;
            this.id = id;
            this.text = text;
            this.size = size;
        }
    }
}
