package io.daphnis.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.daphnis.worker.Context;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;

/** The file, named by LEDGER, in which the conformance suite reads what happened. */
final class Ledger {
    private static final String PID =
            ManagementFactory.getRuntimeMXBean().getName().split("@")[0];

    private Ledger() {}

    static void note(Context context, String event, String extra) throws IOException {
        String line = event + " " + context.job() + " " + context.run() + " " + context.shard() + " "
                + context.attempt() + " " + PID + " " + extra + "\n";
        // A plain stream, which still works on an interrupted thread.
        try (OutputStream file = new FileOutputStream(System.getenv("LEDGER"), true)) {
            file.write(line.getBytes(UTF_8));
        }
    }
}
