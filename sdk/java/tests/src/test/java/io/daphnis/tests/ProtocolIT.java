package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ProtocolIT extends WorkerTestBase {
    @BeforeEach
    void start() throws Exception {
        launch("-jar", "../conformance/target/daphnis-conformance.jar");
        executor.hello();
    }

    @Test
    void aHandlerGetsEveryFieldAndUnknownMessagesAreIgnored() throws Exception {
        executor.send("type", "from_the_future");
        executor.cancel(999);
        assertEquals(
                "ok: ns|settle|r1|load|e1|1|3|北|a \"b\"|2027-01-31T18:30:00Z|1|9007199254740993",
                executor.call("echo", "stage", "load", "shard_param", "北", "param", "a \"b\""));
        assertEquals("first from 1\nsecond from 1\n", executor.lastLog());
        assertEquals(0, executor.shutDown());
    }

    @Test
    void aFailureHasItsMessageAndLogsItsTrace() throws Exception {
        assertEquals("failed: boom", executor.call("fail"));
        assertContains("IllegalStateException: boom\n\tat io.daphnis.conformance", executor.lastLog());
    }

    @Test
    void anUnknownHandlerIsUnavailableButNotForAHook() throws Exception {
        String reason =
                "unknown handler 'nope'; this worker has [behave, chain, echo, fail, list, noop, reschedule, resume]";
        assertEquals("unavailable: " + reason, executor.call("nope"));
        assertEquals("failed: " + reason, executor.hook("before_force_stop", "nope", null, "operator"));
        assertEquals("failed: " + reason, executor.hook("post_force_stop", "nope", null, "operator"));
    }

    @Test
    void aCheckpointIsBytes() throws Exception {
        assertContains("failed", executor.call("resume"));
        JsonElement saved = executor.next("checkpoint").get("data");
        assertEquals("ok: ff0061", executor.call("resume", "attempt", 2, "checkpoint", saved));
    }

    @Test
    void eachChangeOfScheduleGetsItsOwnReply() throws Exception {
        long good = executor.run("reschedule", "param", "@daily");
        assertEquals(
                StandIn.object(
                        "type", "alarm", "id", good, "level", "critical", "title", "rescheduled", "message", "@daily"),
                executor.next("alarm"));
        JsonObject first = executor.next("set_schedule");
        assertEquals(
                "settle @daily",
                first.get("job").getAsString() + " " + first.get("schedule").getAsString());
        long bad = executor.run("reschedule", "param", "never");
        executor.reply(executor.next("set_schedule"), "not a schedule");
        assertEquals("failed: not a schedule", executor.done(bad));
        executor.reply(first, null);
        assertEquals("ok", executor.done(good));
    }

    @Test
    void aHandlerReadsItsUpstreamAndSetsItsOutput() throws Exception {
        Path file = Files.write(
                folder.resolve("upstream.json"), Collections.singleton("[" + entry(0) + "," + entry(1) + "]"));
        long run = runChain("2027-01-29T18:30:00Z", file.toString());
        assertEquals("ok", executor.done(run));
        String text = "2027-02-01|2027-01-29T18:30:00Z|settle:0:北:full:42,settle:1:北:full:42";
        assertEquals(StandIn.object("type", "output", "id", run, "text", text), executor.next("output"));

        assertEquals("ok", executor.done(runChain("", null)));
        assertEquals("2027-02-01||", executor.next("output").get("text").getAsString());
    }

    @Test
    void aLargeUpstreamFitsASmallHeap() throws Exception {
        String entries = String.join(",", Collections.nCopies(50_000, entry(0).toString()));
        Path file = Files.write(folder.resolve("upstream.json"), Collections.singleton("[" + entries + "]"));
        // The handler joins every entry, so it gets as far as an output that is too long.
        assertContains("failed: an output holds up to 4096 bytes", executor.done(runChain("", file.toString())));
    }

    @Test
    void aValueThatIsNotKnownFailsOnlyACallThatAsks() throws Exception {
        String missing = folder.resolve("missing.json").toString();
        assertEquals("ok", executor.call("noop", "upstream", missing));
        assertContains("failed: the upstream results are not known", executor.done(runChain("", missing)));
        assertContains("failed: the executor is too old", executor.call("chain"));
    }

    @Test
    void onlyAListingSendsKeys() throws Exception {
        long run = executor.run("list", "is_listing", true, "param", "a,北");
        assertEquals("ok", executor.done(run));
        assertEquals(
                StandIn.object("type", "shards", "id", run, "keys", Arrays.asList("a", "北")), executor.next("shards"));

        assertEquals("ok", executor.call("list", "is_listing", true, "param", "2"));
        assertEquals(
                "[\"key-0\",\"key-1\"]", executor.next("shards").get("keys").toString());

        assertContains("failed: addShards works only in a listing", executor.call("list", "param", "a"));
    }

    private long runChain(String previous, String upstream) throws Exception {
        return executor.run(
                "chain", "scheduled_date", "2027-02-01", "previous_scheduled_at", previous, "upstream", upstream);
    }

    private static JsonObject entry(int shard) {
        JsonObject entry = StandIn.object("job", "settle", "run", "r0", "param", "full", "shard", shard);
        entry.addProperty("shard_param", "北");
        entry.addProperty("output", "42");
        return entry;
    }

    @Test
    void aStopClimbsTheLadder() throws Exception {
        long run = executor.run("behave", "shard_param", "heed");
        executor.awaitEvent("start");
        assertEquals("ok", executor.hook("before_force_stop", "behave", run, "timeout"));
        executor.cancel(run);
        executor.done(run);
        assertEquals("ok", executor.hook("post_force_stop", "behave", run, "timeout"));
        assertEquals("released\n", executor.lastLog());
        assertEquals(Arrays.asList("start", "before", "end", "post"), executor.ledger(0));
        assertEquals(Arrays.asList("-", "timeout", "-", "timeout"), executor.ledger(6));
        assertEquals("ok", executor.hook("post_force_stop", "noop", null, "timeout"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"spin", "read", "thread"})
    void codeThatStillRunsHoldsBackDoneButNotTheExitAtTheEndOfInput(String behaviour) throws Exception {
        long run = executor.run("behave", "shard_param", behaviour);
        executor.awaitEvent("start");
        executor.cancel(run);
        assertContains("ok", executor.call("echo"));
        assertFalse(executor.sawDone(run));
        executor.endInput();
        assertEquals(1, executor.exitStatus());
    }

    @Test
    void aCrashEndsTheProcess() throws Exception {
        executor.run("behave", "shard_param", "crash");
        assertEquals(3, executor.exitStatus());
    }

    @Test
    void cancelsThatRaceWithTheirCallsLeaveOtherCallsAlone() throws Exception {
        long bystander = executor.run("behave", "shard_param", "ticks");
        for (int round = 0; round < 2000; round++) {
            long run = executor.run("noop");
            executor.cancel(run);
            executor.done(run);
            assertEquals("ok", executor.hook("post_force_stop", "noop", run, "operator"));
        }
        assertEquals("ok", executor.done(bystander));
        assertEquals(0, executor.shutDown());
    }
}
