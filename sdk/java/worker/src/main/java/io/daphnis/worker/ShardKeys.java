package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;

/** The keys of a listing: their checks, and their split into messages. */
final class ShardKeys {
    /** A character takes up to six bytes in JSON, so this many characters and one more key always fit a message. */
    private static final int BATCH_CHARS = 64 * 1024;

    private static final int SHOWN_CHARS = 60;

    private ShardKeys() {}

    /** Checks the keys as they come, and sends them in batches that each fit a message. */
    static void send(Iterable<String> keys, Consumer<List<String>> sender) {
        List<String> batch = new ArrayList<>();
        int chars = 0;
        try {
            for (String key : keys) {
                check(key);
                batch.add(key);
                // Even an empty key takes room, for its quotes and comma.
                chars += key.length() + 1;
                if (chars >= BATCH_CHARS) {
                    sender.accept(batch);
                    batch = new ArrayList<>();
                    chars = 0;
                }
            }
        } finally {
            // A handler may catch the error, and what is listed then must not depend on where a batch ended.
            if (!batch.isEmpty()) {
                sender.accept(batch);
            }
        }
    }

    private static void check(String key) {
        int bytes = Objects.requireNonNull(key, "a shard key cannot be null").getBytes(UTF_8).length;
        if (bytes > Context.MAX_KEY_BYTES) {
            throw refusal(key, "is " + bytes + " bytes; the limit is " + Context.MAX_KEY_BYTES + " (4 KiB)");
        }
        if (key.indexOf('\n') >= 0 || key.indexOf('\r') >= 0 || key.indexOf('\0') >= 0) {
            throw refusal(key, "cannot contain a line break or a NUL character");
        }
        // The encoding would otherwise put a question mark in its place, and the shard would get another key.
        if (!UTF_8.newEncoder().canEncode(key)) {
            throw refusal(key, "has a lone surrogate, which UTF-8 cannot hold");
        }
    }

    private static IllegalArgumentException refusal(String key, String reason) {
        String start = key.length() <= SHOWN_CHARS ? key : key.substring(0, SHOWN_CHARS) + "...";
        String shown = start.replace("\n", "\\n").replace("\r", "\\r").replace("\0", "\\0");
        return new IllegalArgumentException("the shard key '" + shown + "' " + reason);
    }
}
