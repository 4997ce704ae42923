package io.daphnis.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.Proxy;
import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.h2.tools.Server;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each start of the application takes seconds, so one worker goes through a whole life. */
class SpringBootIT extends WorkerTestBase {
    private static final String ENDLESS = "select sum(rand()) from system_range(1, 1000000000000000)";

    /** What the executor quotes of a worker that did not start. */
    private static final int QUOTED_BYTES = 600;

    @ParameterizedTest
    @ValueSource(ints = {3, 4})
    @Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
    void startedNormallyTheJarIsAWebService(int boot) throws Exception {
        Process service = StandIn.java(command(boot)).start();
        // A timeout cannot interrupt the read below, and must not leave the service running.
        Runtime.getRuntime().addShutdownHook(new Thread(service::destroyForcibly));
        try {
            BufferedReader lines = new BufferedReader(new InputStreamReader(service.getInputStream(), UTF_8));
            String output = "";
            while (!output.contains("main goes on") || !output.contains("the scheduled task ran")) {
                String line = lines.readLine();
                assertTrue(line != null, output);
                output += line + "\n";
            }
            assertContains("(v" + boot + ".", output);
            assertContains("the web service's runner ran", output);
            Matcher port = Pattern.compile("Tomcat started on port (\\d+)").matcher(output);
            assertTrue(port.find(), output);
            URI status = URI.create("http://127.0.0.1:" + port.group(1) + "/status");
            try (BufferedReader body = new BufferedReader(new InputStreamReader(
                    status.toURL().openConnection(Proxy.NO_PROXY).getInputStream(), UTF_8))) {
                assertEquals("ports=2 tasks=1", body.readLine());
            }
        } finally {
            service.destroyForcibly().waitFor();
        }
    }

    @ParameterizedTest
    @ValueSource(ints = {3, 4})
    void startedByAnExecutorTheJarIsAWorker(int boot) throws Exception {
        // The database is behind a socket, because an interrupt does not end a read from one.
        Server server = Server.createTcpServer("-tcpPort", "0", "-tcpDaemon").start();
        try (Connection database = DriverManager.getConnection("jdbc:h2:mem:boot" + boot, "sa", "");
                Statement sql = database.createStatement()) {
            sql.execute("create table settled (region varchar(20))");
            String url = "jdbc:h2:tcp://127.0.0.1:" + server.getPort() + "/mem:boot" + boot;
            launch(command(boot, "--spring.datasource.url=" + url, "--spring.datasource.username=sa"));
            executor.hello();
            assertEquals("ok: ports=0 tasks=0", executor.call("status"));

            aStopCancelsTheStatementAndRollsBack(sql);
            onlyATransactionThatBeginsAfterTheStopCommits(sql);
            aTransactionCommitsOrRollsBack(sql);

            assertEquals("ok", executor.call("regions", "is_listing", true));
            assertEquals(
                    "[\"hook\",\"北京\"]", executor.next("shards").get("keys").toString());
            assertUnavailable("[regions, settle, status, stubborn, tidy]", executor.call("absent"));

            assertEquals(0, executor.shutDown());
            assertContains("the context is closed", executor.output());
            assertContains("@Scheduled methods do not run", executor.output());
            for (String line : Arrays.asList("main goes on", "runner ran", "task ran", "settling", ":: Spring Boot")) {
                assertFalse(executor.output().contains(line), executor.output());
            }
        } finally {
            server.stop();
        }
    }

    /** It comes first, so that Spring's task pool creates its first thread inside the stopped call. */
    private void aStopCancelsTheStatementAndRollsBack(Statement sql) throws Exception {
        long blocked = executor.run("settle", "shard_param", "north", "param", ENDLESS);
        executor.awaitLog(blocked, "settling north");
        String running = "select session_id from information_schema.sessions"
                + " where session_id <> session_id() and lower(executing_statement) like '%system_range%'";
        while (column(sql, running).isEmpty()) {
            Thread.sleep(5);
        }
        assertEquals("ok", executor.hook("before_force_stop", "settle", blocked, "operator"));
        assertContains("stopping for operator with 1 in use", executor.lastLog());
        executor.cancel(blocked);
        assertContains("Statement was canceled", executor.done(blocked));
        assertContains("cancelling the running SQL statement", executor.log(blocked));
        assertEquals("ok", executor.hook("post_force_stop", "settle", blocked, "operator"));
        assertContains("stopped for operator with 0 in use", executor.lastLog());
        assertEquals(Arrays.asList(), column(sql, running));
        assertEquals(Arrays.asList("hook"), column(sql, "select region from settled"));
    }

    private void onlyATransactionThatBeginsAfterTheStopCommits(Statement sql) throws Exception {
        sql.execute("insert into settled values ('tidy')");
        stop("stubborn", "");
        assertContains("its transaction was rolled back", executor.lastLog());
        stop("stubborn", "select 1");
        stop("tidy", "");
        assertEquals(Arrays.asList("hook"), column(sql, "select region from settled"));
    }

    private void stop(String handler, String param) throws Exception {
        long call = executor.run(handler, "param", param);
        executor.awaitLog(call, "waiting for the stop");
        executor.cancel(call);
        executor.done(call);
    }

    private void aTransactionCommitsOrRollsBack(Statement sql) throws Exception {
        assertEquals("ok: settled 北京", executor.call("settle", "shard_param", "北京"));
        assertContains("settling 北京", executor.lastLog());
        assertContains("Division by zero", executor.call("settle", "shard_param", "south", "param", "select 1 / 0"));
        assertEquals(Arrays.asList("hook", "北京"), column(sql, "select region from settled order by region"));
    }

    @Test
    void scheduledTasksCanBeKept() throws Exception {
        launch(command(4, "--daphnis.worker.scheduling=true"));
        executor.hello();
        assertEquals("ok: ports=0 tasks=1", executor.call("status"));
    }

    @Test
    void anUnusableHandlerFailsTheStart() throws Exception {
        String twin = "@DaphnisHandler(\"settle\") on Twin.settle of bean 'twin' ";
        String quoted = failedStart(3, "broken-handler");
        assertContains("daphnis worker: " + twin + "must take one io.daphnis.worker.Context, or nothing", quoted);
        assertContains(twin + "has the same name as Settlement.settle of bean 'settlement'", quoted);
    }

    @Test
    void aBrokenContextFailsTheStart() throws Exception {
        assertContains(
                "daphnis worker: the Spring application did not start: bean 'vault':"
                        + " java.lang.IllegalStateException: the vault is sealed",
                failedStart(4, "broken-bean"));
    }

    private String failedStart(int boot, String profile) throws Exception {
        launch(command(boot, "--spring.profiles.active=" + profile));
        assertEquals(1, executor.exitStatus());
        String output = executor.output();
        return output.substring(Math.max(0, output.length() - QUOTED_BYTES));
    }

    private String[] command(int boot, String... settings) {
        String app = "spring-boot-" + boot + "-test-app";
        List<String> command = new ArrayList<>(Arrays.asList(
                // The optimizing compiler would only slow a process that lives for seconds.
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Xmx128m",
                "-Djava.io.tmpdir=" + folder,
                "-jar",
                "../" + app + "/target/daphnis-" + app + ".jar",
                "--server.address=127.0.0.1",
                "--management.server.address=127.0.0.1",
                "--management.server.port=0"));
        command.addAll(Arrays.asList(settings));
        return command.toArray(new String[0]);
    }

    private static List<String> column(Statement sql, String query) throws Exception {
        List<String> values = new ArrayList<>();
        try (ResultSet rows = sql.executeQuery(query)) {
            while (rows.next()) {
                values.add(rows.getString(1));
            }
        }
        return values;
    }
}
