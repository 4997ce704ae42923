package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class ThreadsIT extends WorkerTestBase {
    @BeforeEach
    void start() throws Exception {
        launch(
                "-Djava.util.logging.SimpleFormatter.format=%5$s%n",
                "-cp", StandIn.WORKER_JAR + ":target/test-classes", ThreadsWorker.class.getName());
        executor.hello();
    }

    @Test
    void aThousandCallsRunAtOnceAndEachKeepsItsOwnOutput() throws Exception {
        List<Long> runs = new ArrayList<>();
        for (int shard = 0; shard < 1000; shard++) {
            runs.add(executor.run("print", "shard", shard));
        }
        for (int shard = 0; shard < 1000; shard++) {
            assertEquals("ok", executor.done(runs.get(shard)));
            assertEquals("out " + shard + "\nerr " + shard + "\n北 " + shard + "\n", executor.log(runs.get(shard)));
        }
        assertEquals(0, executor.shutDown());
        assertEquals("before the worker exists\nafter serve\n", executor.output());
    }

    @Test
    void longLogsArriveWholeAndLongMessagesAreCut() throws Exception {
        assertTrue(executor.call("long").endsWith(" [cut]"));
        String text = ThreadsWorker.longText();
        assertTrue(executor.lastLog().equals(text + "\n" + ThreadsWorker.TEXT + text));
    }

    @Test
    void outputMayBeLargerThanTheHeap() throws Exception {
        assertEquals("ok", executor.call("flood"));
        assertEquals(80 << 20, executor.lastLog().length());
    }

    @Test
    void aCancelledCallWaitsForItsThreadsExceptDaemons() throws Exception {
        long run = executor.run("family");
        executor.awaitLog(run, "started");
        executor.cancel(run);
        executor.awaitLog(run, "grandchild interrupted");
        assertFalse(executor.sawDone(run));
        executor.call("open");
        assertEquals("failed: cancelled", executor.done(run));
        assertEquals("started\ngrandchild interrupted\ngrandchild ends\n", executor.log(run));
    }

    @Test
    void threadsOfAnEarlierCallOrASharedPoolBelongToNoCall() throws Exception {
        assertEquals("ok", executor.call("leave"));
        long run = executor.run("pool");
        executor.awaitLog(run, "started");
        executor.cancel(run);
        assertEquals("ok", executor.done(run));
        executor.call("open");
        executor.call("join");
        assertEquals("started\n", executor.log(run));
        assertContains("in the shared pool\nleft behind, interrupted: false\n", executor.output());
    }
}
