package io.daphnis.saturntest;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;

/** Appends {@code EVENT JOB SHARD PID THREAD EXTRA} to the file named by LEDGER, with a dash for what is absent. */
final class Ledger {
    private static final String PID =
            ManagementFactory.getRuntimeMXBean().getName().split("@")[0];

    private Ledger() {}

    static void note(String event, String job, Integer shard, String extra) {
        Thread thread = Thread.currentThread();
        if (thread.getContextClassLoader() != Ledger.class.getClassLoader()) {
            throw new IllegalStateException(event + " ran without the app's loader as its context loader");
        }
        String line = String.join(" ", event, orDash(job), orDash(shard), PID, thread.getName(), orDash(extra));
        try (OutputStream file = new FileOutputStream(System.getenv("LEDGER"), true)) {
            file.write((line + "\n").getBytes(UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static String orDash(Object value) {
        return value == null || value.equals("") ? "-" : value.toString();
    }
}
