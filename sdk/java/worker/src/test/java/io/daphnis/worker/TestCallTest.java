package io.daphnis.worker;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Optional;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class TestCallTest {
    private final Worker worker = new Worker();
    private final TestCall call = new TestCall(worker, "job");

    @Test
    void keepsAllThatAHandlerReports() throws Exception {
        worker.handler("job", context -> {
            context.log("logged");
            System.out.print("printed");
            context.progress();
            context.progress("half");
            context.saveCheckpoint("é");
            context.alarm("warning", "title", "text");
            context.setSchedule("other", "@daily");
            return context.checkpointText().get() + context.shard() + context.fence();
        });
        assertEquals(
                "ok: é3" + Long.MAX_VALUE,
                call.shard(3, 4).fence(Long.MAX_VALUE).run().toString());
        assertEquals("logged\nprinted", call.log());
        assertEquals(Arrays.asList(null, "half"), call.progress());
        assertEquals(Optional.of("é"), call.checkpointText());
        assertEquals(Arrays.asList("warning: title: text"), call.alarms());
        assertEquals(Arrays.asList("other: @daily"), call.scheduleChanges());
    }

    @Test
    void refusesAScheduleWhenToldTo() throws Exception {
        worker.handler("job", context -> {
            context.setSchedule("other", "never");
            return null;
        });
        assertEquals(
                "failed: no such job", call.refuseSchedules("no such job").run().toString());
    }

    @Test
    void aCheckpointHoldsExactlyFourKibibytes() throws Exception {
        worker.handler("job", context -> {
            context.saveCheckpoint(new byte[4096]);
            context.saveCheckpoint(new byte[4097]);
            return null;
        });
        assertEquals(
                "a checkpoint holds up to 4096 bytes, and this one has 4097",
                call.run().message());
        assertEquals(4096, call.checkpoint().get().length);
    }

    @Test
    void aStopRunsThePostHookOnTheHandlersThreadWithItsInterruptCleared() throws Exception {
        ThreadLocal<String> held = new ThreadLocal<>();
        worker.handler("job", context -> {
                    held.set("lock");
                    context.log("started");
                    context.awaitCancellation();
                    return null;
                })
                .beforeForceStop(context -> context.log(
                        "before " + held.get() + " " + context.stopCause().get()))
                .postForceStop(context -> context.log("post " + held.get() + " " + Thread.interrupted()));
        call.start().awaitLog("started").forceStop("stalled");
        assertEquals("started\nbefore null stalled\npost lock false\n", call.log());
    }

    @Test
    void aStopFailsTheTestIfAThreadOutlastsTheGrace() throws Exception {
        Semaphore gate = new Semaphore(0);
        worker.handler("job", context -> {
            new Thread(gate::acquireUninterruptibly).start();
            context.log("started");
            context.awaitCancellation();
            return null;
        });
        call.grace(Duration.ofMillis(500)).start().awaitLog("started");
        AssertionError error = assertThrows(AssertionError.class, () -> call.forceStop("operator"));
        assertTrue(error.getMessage().endsWith("did not end within the grace"));
        gate.release();
        assertTrue(call.await().ok());
    }

    @Test
    void aHookRunsAlone() throws Exception {
        worker.handler("job", context -> null).postForceStop(context -> {
            throw new IOException("cannot release " + context.checkpointText().get());
        });
        assertTrue(call.beforeForceStop("operator").ok());
        assertEquals(
                "failed: cannot release 7",
                call.checkpoint("7").postForceStop("operator").toString());
    }

    @Test
    void waitingForALineThatNeverComesFails() {
        worker.handler("job", context -> null);
        assertThrows(AssertionError.class, () -> call.start().awaitLog("never"));
    }

    @Test
    void aNameIsRegisteredOnce() {
        worker.handler("job", context -> null);
        assertThrows(IllegalArgumentException.class, () -> worker.handler("job", context -> null));
    }
}
