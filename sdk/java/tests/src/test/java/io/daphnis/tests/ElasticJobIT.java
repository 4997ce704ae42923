package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.stream.Stream;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ElasticJobIT extends WorkerTestBase {
    static final String MAIN = "io.daphnis.elasticjob.Main";

    private static final String APP = "../elasticjob-test-app/target/app";
    private static final String JOBS = "io.daphnis.elasticjobtest.";
    private static final String STREAMING = "ELASTICJOB_STREAMING_PROCESS";

    @Test
    void bothVersionsGetElasticJobsContext() throws Exception {
        start();
        for (String job : Arrays.asList("EchoJob", "Version2$Simple", "Version2$Flow")) {
            assertContains("ok", executor.call(JOBS + job, "shard_param", "{a}##", "param", "a=b"));
            assertEquals(printedContext("a=b", "{a}##"), executor.lastLog());
            assertContains("ok", executor.call(JOBS + job));
            assertEquals(printedContext("", null), executor.lastLog());
        }
    }

    @Test
    void theJarsMayBeOnTheClassPathInstead() throws Exception {
        launch("-cp", String.join(":", StandIn.WORKER_JAR, APP + "/*", APP + "/lib/*"), MAIN);
        executor.hello();
        assertEquals("ok", executor.call(JOBS + "EchoJob"));
        assertEquals(printedContext("", null), executor.lastLog());
    }

    @Test
    void aJobsShardsShareOneInstanceWhoseThreadsOutliveAStop() throws Exception {
        start();
        long run = executor.run(JOBS + "EchoJob", "param", "wait");
        long beside = executor.run(JOBS + "EchoJob", "shard", 2);
        assertEquals("ok", executor.done(beside));
        executor.awaitEvent("waiting");
        assertEquals("ok", executor.hook("before_force_stop", JOBS + "EchoJob", run, "operator"));
        executor.cancel(run);
        executor.done(run);
        assertEquals("ok", executor.call(JOBS + "EchoJob", "job", "other"));
        assertEquals(Arrays.asList("created", "waiting", "interrupted", "created"), executor.ledger(0));
        assertEquals(0, executor.shutDown());
    }

    @Test
    void failuresNameTheirCause() throws Exception {
        start();
        assertEquals("failed: boom", executor.call(JOBS + "EchoJob", "param", "throw"));
        assertTrue(executor.lastLog().startsWith("java.lang.IllegalStateException: boom"));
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
        assertUnavailable("is neither a SimpleJob nor a DataflowJob", executor.call("java.lang.String"));
        assertUnavailable("without arguments: have the worker's --factory", executor.call(JOBS + "GreetingJob"));
        assertUnavailable("relies on a container for @Value", executor.call(JOBS + "SpringJob"));
        assertUnavailable("relies on a container for @Value", executor.call(JOBS + "SpringJob$Inheriting"));
        assertUnavailable("Broken$Library", executor.call(JOBS + "Broken$Signature"));
        assertEquals("unavailable: no database", executor.call(JOBS + "Broken$Constructor"));
        assertTrue(executor.lastLog().startsWith("java.lang.IllegalStateException: no database"));
        // The JVM reports a failed initializer with another error the second time.
        assertUnavailable("unset", executor.call(JOBS + "Broken$Initializer"));
        assertUnavailable("Could not initialize class", executor.call(JOBS + "Broken$Initializer"));
        assertEquals("failed: the app has no class a.B", executor.hook("post_force_stop", "a.B", null, "timeout"));
        assertEquals("", events());
    }

    @Test
    void aJobThatWasEnteredIsNeverUnavailable() throws Exception {
        startWithoutTheLibrary();
        String failed = "failed: java.lang.NoClassDefFoundError: io/daphnis/elasticjobtest/Broken$Library";
        assertEquals(failed, executor.call(JOBS + "Broken$Midway"));
        assertTrue(executor.lastLog().startsWith("java.lang.NoClassDefFoundError"));
        assertEquals("failed: a.B", executor.call(JOBS + "Broken$Midway", "param", "a.B"));
        assertTrue(executor.lastLog().startsWith("java.lang.ClassNotFoundException"));
        assertEquals(failed, executor.call(JOBS + "Broken$Flow", "param", "fetch"));
        assertEquals(failed, executor.call(JOBS + "Broken$Flow"));
        assertEquals("execute execute fetch fetch process", events());
    }

    @Test
    void anAppWithoutElasticJobsJarsIsToldSo() throws Exception {
        launch("-cp", StandIn.WORKER_JAR + ":" + APP + "/*", MAIN);
        executor.hello();
        assertUnavailable("needs a class that the app lacks: org/apache/", executor.call(JOBS + "EchoJob"));
    }

    @Test
    void aSpringBootJarIsToBeUnzipped() throws Exception {
        try (ZipOutputStream jar = new ZipOutputStream(Files.newOutputStream(folder.resolve("boot.jar")))) {
            jar.putNextEntry(new ZipEntry("BOOT-INF/classes/a/B.class"));
        }
        launch("-cp", StandIn.WORKER_JAR, MAIN, folder.toString());
        executor.hello();
        assertUnavailable("a.B is inside a Spring Boot jar: unzip", executor.call("a.B"));
    }

    @Test
    void aFactorySuppliesInstancesAndIsClosed() throws Exception {
        start("--factory", JOBS + "Jobs");
        assertEquals("ok", executor.call(JOBS + "SpringJob"));
        assertEquals("elasticjob.enabled is false\n", executor.lastLog());
        assertEquals("ok", executor.call(JOBS + "GreetingJob"));
        assertEquals("hello from settle\n", executor.lastLog());
        assertEquals("ok", executor.call(JOBS + "EchoJob"));
        assertEquals(
                "unavailable: the factory supplied a java.lang.String, which is not a SimpleJob",
                executor.call(JOBS + "EchoJob", "job", "wrong"));
        assertUnavailable("No qualifying bean", executor.call(JOBS + "Broken$NoBean"));
        assertEquals(0, executor.shutDown());
        assertEquals(Arrays.asList("created", "closed"), executor.ledger(0));
    }

    @Test
    void aDataflowJobTakesOneBatchARun() throws Exception {
        start();
        for (int items : new int[] {2, 2, 2, 0, 0}) {
            assertEquals("ok: items processed: " + items, executor.call(JOBS + "FlowJob"));
        }
        assertEquals("fetch process fetch process fetch process fetch fetch", events());
    }

    @Test
    void aStreamGoesOnUntilAFetchIsEmpty() throws Exception {
        environment.put(STREAMING, "True");
        start();
        assertEquals("ok: items processed: 6", executor.call(JOBS + "FlowJob"));
        assertEquals("[1, -1]\n[2, -2]\n[3, -3]\n", executor.lastLog());
        for (int batch = 0; batch < 3; batch++) {
            executor.next("progress");
        }
        assertEquals("ok: items processed: 0", executor.call(JOBS + "FlowJob"));
    }

    @ParameterizedTest
    @CsvSource({
        "fetch, fetch waiting interrupted, items fetched and not processed: 2",
        "process, fetch process waiting interrupted, '[1, -1]'"
    })
    void aStopEndsAStreamThatSwallowsTheInterrupt(String step, String events, String log) throws Exception {
        environment.put(STREAMING, "true");
        start();
        long run = executor.run(JOBS + "FlowJob", "param", step);
        executor.awaitEvent("waiting");
        executor.cancel(run);
        assertEquals("failed: cancelled", executor.done(run));
        assertEquals(events, events());
        assertContains(log, executor.log(run));
    }

    @ParameterizedTest
    @CsvSource({
        "yes, Jobs, must be true or false",
        "false, FlowJob, is not a BiFunction",
        "false, Absent, the app has no class"
    })
    void aWorkerWithBadSettingsDoesNotStart(String streaming, String factory, String message) throws Exception {
        environment.put(STREAMING, streaming);
        launch("-cp", StandIn.WORKER_JAR, MAIN, "--factory", JOBS + factory, APP);
        assertEquals(1, executor.exitStatus());
        assertContains(message, executor.output());
    }

    private void start(String... options) throws Exception {
        launch(Stream.concat(Stream.of("-cp", StandIn.WORKER_JAR, MAIN, APP), Stream.of(options))
                .toArray(String[]::new));
        executor.hello();
    }

    private void startWithoutTheLibrary() throws Exception {
        Path app = appWithout(Paths.get(APP).getParent(), JOBS + "Broken$Library");
        launch("-cp", StandIn.WORKER_JAR, MAIN, app.toString());
        executor.hello();
    }

    private String events() throws Exception {
        return String.join(" ", executor.ledger(0));
    }

    private String printedContext(String param, String shardParam) throws Exception {
        String pid = executor.ledger(1).get(0);
        return "ShardingContext(jobName=settle, taskId=settle@-@1@-@READY@-@e1@-@" + pid + ", shardingTotalCount=3,"
                + " jobParameter=" + param + ", shardingItem=1, shardingParameter=" + shardParam + ")\n";
    }
}
