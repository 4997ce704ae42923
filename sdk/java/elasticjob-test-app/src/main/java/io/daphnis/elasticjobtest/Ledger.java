package io.daphnis.elasticjobtest;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;

/** Appends {@code EVENT PID} to the file named by LEDGER. */
final class Ledger {
    private static final String PID =
            ManagementFactory.getRuntimeMXBean().getName().split("@")[0];

    private Ledger() {}

    static void note(String event) {
        if (Thread.currentThread().getContextClassLoader() != Ledger.class.getClassLoader()) {
            throw new IllegalStateException(event + " ran without the app's loader as its context loader");
        }
        try (OutputStream file = new FileOutputStream(System.getenv("LEDGER"), true)) {
            file.write((event + " " + PID + "\n").getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Sleeps until it is interrupted, and swallows the interrupt. */
    static void noteInterrupt() {
        try {
            note("waiting");
            Thread.sleep(Long.MAX_VALUE);
        } catch (InterruptedException swallowed) {
            note("interrupted");
        }
    }
}
