package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class ListingTest {
    private final Worker worker = new Worker();
    private final TestCall call = new TestCall(worker, "job");

    @Test
    void keysAddUpInOrder() throws Exception {
        worker.handler("job", context -> {
            context.addShards("b", "a");
            context.addShards(Stream.of("b")::iterator);
            context.addShards();
            return context.isListing() + " " + context.shard() + " " + context.shardCount();
        });
        assertEquals("ok: true 0 0", call.listing().run().toString());
        assertEquals(Arrays.asList("b", "a", "b"), call.shardKeys());
    }

    @Test
    void aCallThatIsNotAListingCannotList() throws Exception {
        worker.handler("job", context -> {
            context.addShards("a");
            return null;
        });
        assertTrue(call.run().toString().startsWith("failed: addShards works only in a listing"));
        assertEquals(Collections.emptyList(), call.shardKeys());
    }

    @Test
    void theHookOfAListingCannotList() throws Exception {
        worker.handler("job", context -> null).postForceStop(context -> context.addShards("a"));
        assertTrue(call.listing().postForceStop("timeout").toString().endsWith("this call is a hook"));
    }

    @Test
    void aBadKeyIsRefusedAndThoseBeforeItStay() {
        assertRefused(repeat("é", 2048) + "a", "4097 bytes");
        assertRefused("a\nb", "'a\\nb' cannot contain a line break");
        assertRefused("a\r", "line break");
        assertRefused("a\0", "NUL");
        assertRefused("\ud800", "surrogate");
        assertThrows(NullPointerException.class, () -> ShardKeys.send(Collections.singleton(null), batch -> {}));
    }

    @Test
    void aLongListIsSplitIntoLinesThatFit() {
        assertSplit(Collections.nCopies(300, repeat("\1", 4096)));
        assertSplit(Collections.nCopies(400_000, ""));
    }

    private static void assertRefused(String key, String reason) {
        String longest = repeat("é", 2048);
        List<String> sent = new ArrayList<>();
        Exception error = assertThrows(
                IllegalArgumentException.class,
                () -> ShardKeys.send(Arrays.asList(longest, key, "after"), sent::addAll));
        assertTrue(error.getMessage().contains(reason), error.getMessage());
        assertEquals(Collections.singletonList(longest), sent);
    }

    private static void assertSplit(List<String> keys) {
        List<String> sent = new ArrayList<>();
        ShardKeys.send(keys, batch -> {
            assertTrue(
                    Messages.shards(Long.MAX_VALUE, batch).toString().getBytes(UTF_8).length < Messages.MAX_LINE_BYTES);
            sent.addAll(batch);
        });
        assertEquals(keys, sent);
    }

    private static String repeat(String text, int count) {
        return String.join("", Collections.nCopies(count, text));
    }
}
