package io.daphnis.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.jar.JarFile;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class JarsIT extends WorkerTestBase {
    private static final String EXAMPLE = "../example/target/daphnis-example.jar";

    @Test
    void theSdkPutsOnlyItsOwnPackagesOnTheClassPath() throws Exception {
        try (JarFile jar = new JarFile(StandIn.WORKER_JAR)) {
            assertNotNull(jar.getEntry("io/daphnis/worker/shaded/gson/JsonObject.class"));
            assertEquals(
                    Collections.emptyList(),
                    jar.stream()
                            .filter(entry -> !entry.isDirectory())
                            .filter(entry -> !entry.getName().matches("(io/daphnis/(worker|elasticjob)|META-INF)/.*"))
                            .collect(Collectors.toList()));
        }
    }

    @Test
    void theExampleRuns() throws Exception {
        launch("-jar", EXAMPLE);
        executor.hello();
        assertEquals("ok: 21 primes from 100 to 199", executor.call("count-primes", "param", "300"));
    }

    @Test
    void outsideAnExecutorAWorkerSaysWhatToDo() throws Exception {
        assertFails(1, "an executor must start it", "-jar", EXAMPLE);
        assertFails(1, "an executor must start it", "-jar", StandIn.WORKER_JAR, "saturn", "../example/target");
    }

    @Test
    void badArgumentsAreExplained() throws Exception {
        assertFails(2, "usage:", "-jar", StandIn.WORKER_JAR);
        assertFails(1, "is not a folder", "-jar", StandIn.WORKER_JAR, "saturn", folder + "/absent");
        assertFails(1, "has no jar", "-jar", StandIn.WORKER_JAR, "saturn", folder.toString());
        assertFails(2, "usage:", "-cp", StandIn.WORKER_JAR, ElasticJobIT.MAIN, "app", "--factory");
        assertFails(1, "is not a folder", "-cp", StandIn.WORKER_JAR, ElasticJobIT.MAIN, folder + "/absent");
    }

    private void assertFails(int status, String text, String... arguments) throws Exception {
        Path output = folder.resolve("output");
        assertEquals(
                status,
                StandIn.java(arguments).redirectOutput(output.toFile()).start().waitFor());
        assertContains(text, new String(Files.readAllBytes(output), UTF_8));
    }
}
