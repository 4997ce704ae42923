package io.daphnis.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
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

    /** Copies a test app from its build folder, and leaves out one of its classes. */
    Path appWithout(Path built, String className) throws Exception {
        Path app = Files.createDirectories(folder.resolve("app"));
        copy(built.resolve("app/lib"), app.resolve("lib"));
        copy(built.resolve("classes"), app.resolve("classes"));
        Files.delete(app.resolve("classes/" + className.replace('.', '/') + ".class"));
        return app;
    }

    static void copy(Path from, Path to) throws Exception {
        assertEquals(
                0,
                new ProcessBuilder("cp", "-R", from.toString(), to.toString())
                        .start()
                        .waitFor());
    }

    static void assertUnavailable(String reason, String done) {
        assertTrue(done.startsWith("unavailable: "), done);
        assertContains(reason, done);
    }

    static void assertContains(String expected, String text) {
        assertTrue(text.contains(expected), () -> "no '" + expected + "' in:\n" + text);
    }
}
