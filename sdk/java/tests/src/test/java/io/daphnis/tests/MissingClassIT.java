package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.daphnis.worker.Worker;
import org.junit.jupiter.api.Test;

class MissingClassIT extends WorkerTestBase {
    @Test
    void aHandlerThatWasEnteredIsNeverUnavailable() throws Exception {
        launch("-cp", StandIn.WORKER_JAR + ":target/test-classes", Lacking.class.getName());
        executor.hello();
        assertEquals("failed: a.B", executor.call("load"));
        assertContains("ClassNotFoundException", executor.lastLog());
        assertEquals("failed: java.lang.NoClassDefFoundError: org/junit/jupiter/api/Test", executor.call("link"));
        assertContains("NoClassDefFoundError", executor.lastLog());
    }

    /** This worker runs without JUnit on its class path. */
    public static final class Lacking {
        private Lacking() {}

        public static void main(String[] args) {
            Worker worker = new Worker();
            worker.handler("load", context -> Class.forName("a.B").getName());
            worker.handler("link", context -> Test.class.getName());
            worker.serve();
        }
    }
}
