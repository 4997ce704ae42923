package io.daphnis.bench;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** The file of runs. Handlers only queue a line, so they never wait for the disk. */
final class Witness {
    private static final long FLUSH_INTERVAL_MS = 200;

    private final Queue<String> pendingLines = new ConcurrentLinkedQueue<>();
    private final OutputStream file;

    Witness(String path) throws IOException {
        file = new FileOutputStream(path, true);
        Executors.newSingleThreadScheduledExecutor()
                .scheduleAtFixedRate(this::flush, FLUSH_INTERVAL_MS, FLUSH_INTERVAL_MS, TimeUnit.MILLISECONDS);
    }

    void record(String unit, long scheduledMs, long startedMs) {
        pendingLines.add(unit + " 0 " + scheduledMs + " " + startedMs + "\n");
    }

    /** Halts under the lock, so no write is cut short. */
    synchronized void flushAndHalt() {
        flush();
        Runtime.getRuntime().halt(0);
    }

    private synchronized void flush() {
        StringBuilder lines = new StringBuilder();
        for (String line = pendingLines.poll(); line != null; line = pendingLines.poll()) {
            lines.append(line);
        }
        try {
            file.write(lines.toString().getBytes(StandardCharsets.US_ASCII));
        } catch (IOException error) {
            // Lost lines would be counted as runs that db-scheduler missed.
            System.err.println("cannot write the witness file: " + error.getMessage());
            Runtime.getRuntime().halt(1);
        }
    }
}
