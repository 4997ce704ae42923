package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Collections;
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
    void gatheredTextArrivesUnmixedWhileTheHandlersBlock() throws Exception {
        long[] runs = {executor.run("count", "param", "0:"), executor.run("count", "param", "1:")};
        for (int index = 0; index < runs.length; index++) {
            StringBuilder expected = new StringBuilder();
            for (int number = 0; number < 20_000; number++) {
                expected.append(index + ":" + number + "\n");
            }
            executor.awaitLog(runs[index], "no line end");
            assertTrue(executor.log(runs[index]).equals(expected + "no line end"));
        }
    }

    @Test
    void textKeepsItsPlaceAmongTheOtherMessages() throws Exception {
        long run = executor.run("mix");
        String expected = "";
        for (String type : new String[] {"progress", "checkpoint", "output", "alarm", "done"}) {
            executor.next(type);
            expected += String.join("", Collections.nCopies(100, "x\n")) + "y";
            assertEquals(expected, executor.log(run));
        }
    }

    @Test
    void linesAfterAQuietTimeOutliveACrash() throws Exception {
        long run = executor.run("crash");
        assertEquals(3, executor.exitStatus());
        executor.awaitLog(run, "x\nlast\nwords\n");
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
