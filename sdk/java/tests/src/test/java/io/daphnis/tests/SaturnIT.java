package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SaturnIT extends WorkerTestBase {
    private static final Path BUILT = Paths.get("../saturn-test-app/target").toAbsolutePath();
    private static final Path APP = BUILT.resolve("app");
    private static final String JOBS = "io.daphnis.saturntest.";
    private static final int THREAD = 4;
    private static final int EXTRA = 5;

    @Test
    void theApplicationSurroundsTheJobsWhoseCallbacksComeInOrderOnOneThread() throws Exception {
        start(APP);
        assertEquals(Arrays.asList("init"), executor.ledger(0));
        announce("EchoJob", false);
        announce("EchoJob", true);
        assertEquals(
                "ok: settle|1|eu,2|3|region=eu|[1]|{1={region}##2}",
                executor.call(JOBS + "EchoJob", "shard_param", "{region}##2", "param", "region=eu"));
        assertEquals("hello from 1\n", executor.lastLog());
        announce("EchoJob", false);
        assertEquals(0, executor.shutDown());
        assertEquals(
                Arrays.asList("init", "onDisabled", "onEnabled", "start", "end", "onDisabled", "destroy"),
                executor.ledger(0));
        List<String> threads = executor.ledger(THREAD);
        assertEquals(threads.get(1), threads.get(2));
        assertEquals(threads.get(1), threads.get(5));
    }

    @Test
    void theFirstCallWaitsForOnEnabledAndOtherJobsDoNot() throws Exception {
        start(APP);
        announce("GatedJob", true);
        long run = executor.run(JOBS + "GatedJob");
        JsonObject request = executor.next("set_schedule");
        assertContains("ok", executor.call(JOBS + "EchoJob", "job", "other"));
        executor.reply(request, null);
        assertContains("ok", executor.done(run));
        assertEquals(Arrays.asList("init", "start", "end", "onEnabled", "start", "end"), executor.ledger(0));
    }

    @Test
    void eachJobHasOneInstanceFoundInSaturnsOrder() throws Exception {
        start(APP);
        assertEquals("ok: from spring", executor.call(JOBS + "SpringJob", "job", "bean"));
        assertEquals("ok: from getObject, call 1", executor.call(JOBS + "FactoryJob"));
        assertEquals("ok: from getObject, call 2", executor.call(JOBS + "FactoryJob", "shard", 2));
        assertEquals("ok: from getObject, call 1", executor.call(JOBS + "FactoryJob", "job", "other"));
    }

    @Test
    void aJobIsLoadedOnRequestAndNotRun() throws Exception {
        startWithoutTheLibrary();
        assertEquals("the app has no class a.B", executor.load("a.B"));
        assertEquals("no database", executor.load(JOBS + "Broken$Constructor"));
        assertEquals(null, executor.load(JOBS + "EchoJob"));
        assertEquals(-1, executor.ledger(0).indexOf("start"));
    }

    @Test
    void aJobThatCannotBeCreatedIsUnavailableButNotForAHook() throws Exception {
        startWithoutTheLibrary();
        assertEquals("unavailable: the app has no class a.B", executor.call("a.B"));
        assertUnavailable("the app has no class io.daphnis.worker.Main", executor.call("io.daphnis.worker.Main"));
        assertUnavailable("is not a Saturn Java job", executor.call("java.sql.Date"));
        assertUnavailable("Broken$Library", executor.call(JOBS + "Broken$Signature"));
        assertUnavailable("has no public constructor", executor.call(JOBS + "Broken$NoBean"));
        assertEquals("unavailable: no database", executor.call(JOBS + "Broken$Constructor"));
        assertTrue(executor.lastLog().startsWith("java.lang.IllegalStateException: no database"));
        // The JVM reports a failed initializer with another error the second time.
        assertUnavailable("unset", executor.call(JOBS + "Broken$Initializer"));
        assertUnavailable("Could not initialize class", executor.call(JOBS + "Broken$Initializer"));
        assertEquals("failed: the app has no class a.B", executor.hook("post_force_stop", "a.B", null, "timeout"));
        assertEquals(Arrays.asList("init"), executor.ledger(0));
    }

    @Test
    void aJobThatWasEnteredIsNeverUnavailable() throws Exception {
        startWithoutTheLibrary();
        assertEquals(
                "failed: java.lang.NoClassDefFoundError: io/daphnis/saturntest/Broken$Library",
                executor.call(JOBS + "Broken$Midway"));
        assertTrue(executor.lastLog().startsWith("java.lang.NoClassDefFoundError"));
        assertEquals("failed: a.B", executor.call(JOBS + "Broken$Midway", "shard_param", "a.B"));
        assertTrue(executor.lastLog().startsWith("java.lang.ClassNotFoundException"));
        assertEquals(Arrays.asList("init", "start", "end", "start", "end"), executor.ledger(0));
    }

    @Test
    void aCallThatIsCancelledWhileItsJobLoadsIsNotUnavailable() throws Exception {
        start(APP);
        announce("GatedJob", true);
        long run = executor.run(JOBS + "GatedJob");
        executor.next("set_schedule");
        assertContains("ok", executor.call(JOBS + "EchoJob", "job", "other"));
        executor.cancel(run);
        assertEquals("failed: cancelled", executor.done(run));
    }

    @Test
    void theErrorGroupAloneDecides() throws Exception {
        start(APP);
        assertEquals("ok: result", result("0/200"));
        assertEquals("ok: result (return code 5, error group 200)", result("5/200"));
        assertEquals("failed: result (return code 0, error group 500)", result("0/500"));
        assertEquals("failed: result (return code 1, error group 551)", result("1/551"));
        assertEquals("failed: handleJavaJob returned null", result("null"));
        assertEquals("failed: boom", result("throw"));
        assertTrue(executor.lastLog().startsWith("java.lang.IllegalStateException: boom"));
        assertContains("daphnis-worker.jar!", result("source"));
    }

    @ParameterizedTest
    @CsvSource({
        "timeout, beforeTimeout, onTimeout",
        "stalled, beforeTimeout, onTimeout",
        "operator, beforeForceStop, postForceStop",
        "replaced, beforeForceStop, postForceStop",
        "shutdown, beforeForceStop, postForceStop"
    })
    void aStopRunsTheHooksOfItsCause(String cause, String before, String post) throws Exception {
        start(APP);
        long run = executor.run(JOBS + "StuckJob");
        executor.awaitEvent("start");
        assertEquals("ok", executor.hook("before_force_stop", JOBS + "StuckJob", run, cause));
        executor.cancel(run);
        assertEquals("failed: cancelled", executor.done(run));
        // This must not take the job's thread.
        executor.call("a.B");
        assertEquals("ok", executor.hook("post_force_stop", JOBS + "StuckJob", run, cause));
        assertEquals(Arrays.asList("init", "start", before, "end", post), executor.ledger(0));
        assertEquals(Arrays.asList("-", "-", "same", "-", "same"), executor.ledger(EXTRA));
        List<String> threads = executor.ledger(THREAD);
        assertNotEquals(threads.get(1), threads.get(2));
        assertEquals(threads.get(1), threads.get(4));
    }

    @Test
    void aFreshWorkerRunsThePostHook() throws Exception {
        start(APP);
        announce("StuckJob", true);
        assertEquals("ok", executor.hook("post_force_stop", JOBS + "StuckJob", null, "timeout"));
        assertEquals(Arrays.asList("init", "onEnabled", "onTimeout"), executor.ledger(0));
    }

    @Test
    void aJobRaisesAlarmsAndChangesItsCron() throws Exception {
        start(APP);
        long run = executor.run(JOBS + "CronJob", "param", "0 0 1 * * ?");
        String text = "0 0 1 * * ?\nname: cron\njobName: settle\nshardItem: 1\nteam: billing";
        assertEquals(
                StandIn.object(
                        "type", "alarm", "id", run, "level", "critical", "title", "rescheduled", "message", text),
                executor.next("alarm"));
        JsonObject request = executor.next("set_schedule");
        assertEquals("0 0 1 * * ?", request.get("schedule").getAsString());
        executor.reply(request, null);
        assertEquals("ok: rescheduled", executor.done(run));

        run = executor.run(JOBS + "CronJob", "param", "never");
        executor.reply(executor.next("set_schedule"), "not a schedule");
        assertContains("failed: SaturnJobException 5: not a schedule", executor.done(run));
    }

    @Test
    void anAppsOwnApiWinsAndAClassesFolderNeedsNoApplication() throws Exception {
        Path app = Files.createDirectories(folder.resolve("app"));
        copy(BUILT.resolve("provided"), app.resolve("lib"));
        copy(BUILT.resolve("classes"), app.resolve("classes"));
        Files.delete(app.resolve("classes/saturn.properties"));
        start(app);
        assertContains("saturn-job-api.jar!", result("source"));
        assertEquals("ok: from getObject", executor.call(JOBS + "SpringJob"));
    }

    @Test
    void twoSaturnPropertiesAreRefused() throws Exception {
        Path app = Files.createDirectories(folder.resolve("app"));
        copy(APP, app.resolve("jars"));
        copy(BUILT.resolve("classes"), app.resolve("classes"));
        launch("-jar", StandIn.WORKER_JAR, "saturn", app.toString());
        assertEquals(1, executor.exitStatus());
        assertContains("more than one saturn.properties", executor.output());
    }

    private void startWithoutTheLibrary() throws Exception {
        start(appWithout(BUILT, JOBS + "Broken$Library"));
    }

    private void start(Path app) throws Exception {
        launch("-jar", StandIn.WORKER_JAR, "saturn", app.toString());
        executor.hello();
    }

    private void announce(String jobClass, boolean enabled) throws IOException {
        executor.send("type", "job", "job", "settle", "handler", JOBS + jobClass, "enabled", enabled);
    }

    private String result(String shardParam) throws Exception {
        return executor.call(JOBS + "ResultJob", "shard_param", shardParam);
    }
}
