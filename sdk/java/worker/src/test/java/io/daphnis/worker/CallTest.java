package io.daphnis.worker;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class CallTest {
    @Test
    void aCancelBeforeTheStartMeansThatTheHandlerNeverRuns() {
        AtomicInteger runs = new AtomicInteger();
        Call call = new Call(1, new JsonObject(), context -> "run " + runs.incrementAndGet(), new Recording());
        call.cancel();
        assertEquals("failed: cancelled", call.execute().toString());
        assertEquals(0, runs.get());
    }

    @Test
    void aCancelAfterTheEndInterruptsNobody() {
        Call call = new Call(1, new JsonObject(), context -> null, new Recording());
        assertTrue(call.execute().ok());
        call.cancel();
        assertFalse(Thread.interrupted());
    }
}
