package io.daphnis.example;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.daphnis.worker.TestCall;
import java.util.Optional;
import org.junit.jupiter.api.Test;

class PrimesTest {
    private final TestCall call = new TestCall(Primes.worker(), "count-primes");

    @Test
    void countsItsOwnPartOfTheRange() throws Exception {
        assertEquals(
                "10 primes from 50 to 99", call.param("100").shard(1, 2).run().message());
        assertEquals(Optional.of("100 10"), call.checkpointText());
    }

    @Test
    void resumesFromTheCheckpoint() throws Exception {
        assertEquals(
                "25 primes from 0 to 99",
                call.param("100").checkpoint("50 15").run().message());
        assertEquals("counting from 50\n", call.log());
    }

    @Test
    void stopsWhenAsked() throws Exception {
        call.param("1000000000000").start().awaitLog("counting");
        assertFalse(call.forceStop("timeout").ok());
        assertTrue(call.log().contains("stopped by timeout"));
    }
}
