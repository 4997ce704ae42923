package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.LocalDate;
import java.util.Arrays;
import java.util.Collections;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.io.TempDir;

@Timeout(60)
class ChainTest {
    private static final UpstreamShard SHARD = new UpstreamShard("settle", "r0", "full", 3, "north", "42");
    private static final String ENTRY =
            "{'job':'settle','run':'r0','param':'full','shard':3,'shard_param':'north','output':'42','new':[1]}";

    private final Worker worker = new Worker();
    private final TestCall call = new TestCall(worker, "job");

    @TempDir
    Path folder;

    @Test
    void aTestCallHasTheDateOfItsFireAndNothingBeforeIt() throws Exception {
        worker.handler(
                "job",
                context -> context.scheduledDate() + " "
                        + context.previousScheduledAt().isPresent() + " " + context.upstream());
        assertEquals(
                "ok: 2027-01-31 false []",
                call.scheduledAt(Instant.parse("2027-01-31T18:30:00Z")).run().toString());
        assertEquals(Optional.empty(), call.output());
    }

    @Test
    void aTestCallHasWhatTheTestGives() throws Exception {
        LocalDate date = LocalDate.of(2027, 2, 1);
        Instant previous = Instant.parse("2027-01-29T18:30:00Z");
        worker.handler("job", context -> {
            assertEquals(date, context.scheduledDate());
            assertEquals(Optional.of(previous), context.previousScheduledAt());
            assertEquals(Arrays.asList(SHARD), context.upstream());
            assertSame(context.upstream(), context.upstream());
            assertThrows(UnsupportedOperationException.class, context.upstream()::clear);
            return "checked";
        });
        call.scheduledDate(date).previousScheduledAt(previous).upstream(SHARD);
        assertEquals("ok: checked", call.run().toString());
    }

    @Test
    void theLastAcceptedOutputOfTheHandlerCounts() throws Exception {
        String longest = String.join("", Collections.nCopies(2048, "é"));
        worker.handler("job", context -> {
                    context.setOutput("first");
                    context.setOutput(longest);
                    assertFails(IllegalArgumentException.class, "4097", () -> context.setOutput(longest + "a"));
                    assertFails(IllegalArgumentException.class, "NUL", () -> context.setOutput("a\0b"));
                    assertFails(IllegalArgumentException.class, "surrogate", () -> context.setOutput("\ud800"));
                    return "checked";
                })
                .postForceStop(context -> context.setOutput("from a hook"));
        assertEquals("ok: checked", call.run().toString());
        assertTrue(call.postForceStop("timeout").ok());
        assertEquals(Optional.of(longest), call.output());
    }

    @Test
    void aMissingKeyMeansThatTheExecutorIsTooOld() {
        Context context = new Context(null, new JsonObject());
        assertFails(ContextException.class, "too old to give scheduled_date", context::scheduledDate);
        assertFails(ContextException.class, "too old to give previous_scheduled_at", context::previousScheduledAt);
        assertFails(ContextException.class, "too old to give upstream", context::upstream);
    }

    @Test
    void unknownKeysInTheFileAreIgnored() throws Exception {
        assertEquals(Arrays.asList(SHARD, SHARD), UpstreamFile.read(file("[" + ENTRY + "," + ENTRY + "]")));
    }

    @Test
    void aMalformedFileIsAnError() throws Exception {
        String whole = "[" + ENTRY + "]";
        for (String text : Arrays.asList(
                "",
                "null",
                "{}",
                "[1]",
                "[{}]",
                "[] []",
                "[" + ENTRY,
                "[{'job':",
                whole.replace("'42'", "null"),
                whole.replace(":3", ":'3'"),
                whole.replace(":3", ":3.5"))) {
            String path = file(text);
            assertFails(ContextException.class, "the upstream results are not known", () -> UpstreamFile.read(path));
        }
    }

    private String file(String json) throws Exception {
        return Files.write(
                        folder.resolve("upstream.json"), json.replace('\'', '"').getBytes(UTF_8))
                .toString();
    }

    private static void assertFails(Class<? extends Exception> type, String words, Executable action) {
        String message = assertThrows(type, action).getMessage();
        assertTrue(message.contains(words), message);
    }
}
