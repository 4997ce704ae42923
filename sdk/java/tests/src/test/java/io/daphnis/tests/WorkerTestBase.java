package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a folder, and kills the worker that it started. */
@Timeout(120)
abstract class WorkerTestBase {
    @TempDir
    Path folder;

    final Map<String, String> environment = new HashMap<>();

    StandIn executor;

    void launch(String... javaArguments) throws Exception {
        executor = new StandIn(folder, environment, javaArguments);
    }

    @AfterEach
    void killWorker() throws Exception {
        if (executor != null) {
            executor.kill();
        }
    }

    static void assertContains(String expected, String text) {
        assertTrue(text.contains(expected), () -> "no '" + expected + "' in:\n" + text);
    }
}
