package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;

/** Writes messages on a thread of its own, with one flush per burst and a bounded backlog. */
final class Outbox {
    private final BlockingQueue<byte[]> lines = new LinkedBlockingQueue<>();

    /** Fair, so that a flood of output cannot hold back another call's {@code done}. */
    private final Semaphore room = new Semaphore(Messages.MAX_LINE_BYTES, true);

    void send(JsonObject message) {
        byte[] line = (message + "\n").getBytes(UTF_8);
        room.acquireUninterruptibly(line.length);
        lines.add(line);
    }

    /** Returns when all that was sent before is in the pipe. */
    void awaitWritten() {
        room.acquireUninterruptibly(Messages.MAX_LINE_BYTES);
        room.release(Messages.MAX_LINE_BYTES);
    }

    /** Ends only by throwing. */
    void writeTo(OutputStream pipe) throws IOException, InterruptedException {
        OutputStream out = new BufferedOutputStream(pipe, 64 * 1024);
        while (true) {
            int written = 0;
            for (byte[] line = lines.take(); line != null; line = lines.poll()) {
                out.write(line);
                written += line.length;
            }
            out.flush();
            room.release(written);
        }
    }
}
