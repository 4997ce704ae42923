package io.daphnis.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.daphnis.worker.Context;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;

/** The handler that behaves, well or badly, as its shard's parameter says. */
final class Behave {
    private Behave() {}

    static String handle(Context context) throws Exception {
        Ledger.note(context, "start", "-");
        try {
            act(context);
            return null;
        } finally {
            Ledger.note(context, "end", "-");
        }
    }

    static void before(Context context) throws IOException {
        Ledger.note(context, "before", context.stopCause().orElse("-"));
    }

    static void post(Context context) throws IOException {
        Ledger.note(context, "post", context.stopCause().orElse("-"));
        context.log("released");
    }

    private static void act(Context context) throws Exception {
        switch (context.shardParam()) {
            case "heed":
                context.awaitCancellation();
                break;
            case "spin":
                while (true) {
                    // Deaf to cancellation.
                }
            case "read":
                readForEver();
                break;
            case "thread":
                new Thread(Behave::loopForEver).start();
                context.awaitCancellation();
                break;
            case "child":
                Ledger.note(context, "child", startChild());
                context.awaitCancellation();
                break;
            case "ticks":
                for (int tick = 0; tick < 30; tick++) {
                    context.progress();
                    context.sleep(Duration.ofMillis(100));
                }
                break;
            case "crash":
                Runtime.getRuntime().halt(3);
                break;
            case "once":
                if (context.attempt() == 1) {
                    context.awaitCancellation();
                }
                break;
            default:
                throw new IllegalArgumentException("unknown behaviour '" + context.shardParam() + "'");
        }
    }

    private static void readForEver() throws IOException {
        try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
                Socket socket = new Socket(listener.getInetAddress(), listener.getLocalPort())) {
            socket.getInputStream().read();
        }
    }

    private static void loopForEver() {
        while (true) {
            try {
                Thread.sleep(50);
            } catch (InterruptedException ignored) {
                // Deaf to cancellation.
            }
        }
    }

    private static String startChild() throws IOException {
        Process child = new ProcessBuilder("sh", "-c", "echo $$; exec sleep 600").start();
        return new BufferedReader(new InputStreamReader(child.getInputStream(), UTF_8)).readLine();
    }
}
