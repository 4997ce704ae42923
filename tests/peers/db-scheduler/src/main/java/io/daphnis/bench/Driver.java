package io.daphnis.bench;

import com.github.kagkarlsson.scheduler.Scheduler;
import com.github.kagkarlsson.scheduler.SchedulerName;
import com.github.kagkarlsson.scheduler.task.CompletionHandler;
import com.github.kagkarlsson.scheduler.task.Task;
import com.github.kagkarlsson.scheduler.task.helper.Tasks;
import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URI;
import java.sql.SQLException;
import java.time.Duration;
import java.time.Instant;
import java.util.Properties;
import javax.sql.DataSource;

/** One db-scheduler instance for the benchmark. It runs until standard input closes. */
public final class Driver {
    private static final String DB_SCHEDULER_POM = "/META-INF/maven/com.github.kagkarlsson/db-scheduler/pom.properties";
    private static final String TASK = "unit";
    private static final int THREADS = 12;

    private Driver() {}

    public static void main(String[] args) throws IOException, SQLException {
        // The scheduler's threads would keep a failed driver alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        if (args.length != 4) {
            refuse("usage: java -jar driver.jar URL NAME UNITS PERIOD");
        }
        int units = positive("UNITS", args[2]);
        AlignedSchedule schedule = new AlignedSchedule(positive("PERIOD", args[3]));
        DataSource database = connect(URI.create(args[0]));
        Witness witness = new Witness("witness." + args[1]);
        Table.createIfAbsent(database, TASK, units, schedule.nextAfter(Instant.now()));

        Scheduler.create(database, witnessedTask(schedule, witness))
                // The default is the host's name, which the drivers share.
                .schedulerName(new SchedulerName.Fixed(args[1]))
                // A thread spends most of a run waiting for its commit, so more than the default of 10 are of use.
                .threads(THREADS)
                // The default of 10 seconds is longer than the period, and only a poll finds what is due.
                .pollingInterval(Duration.ofMillis(20))
                // This claims a batch in one statement, where the default takes one more update for each run.
                // The limits are multiples of the threads, high enough to keep them busy during a fetch.
                .pollUsingLockAndFetch(2.0, 8.0)
                .build()
                .start();
        System.out.println("ready " + dbSchedulerVersion());

        System.in.transferTo(OutputStream.nullOutputStream());
        witness.flushAndHalt();
    }

    private static Task<Void> witnessedTask(AlignedSchedule schedule, Witness witness) {
        CompletionHandler<Void> reschedule = new CompletionHandler.OnCompleteReschedule<>(schedule);
        return Tasks.custom(TASK, Void.class)
                .onFailureReschedule(schedule)
                // The default would run a dead driver's units again at once, at no time of the schedule.
                .onDeadExecution((run, operations) -> operations.reschedule(run, schedule.nextAfter(Instant.now())))
                .execute((instance, context) -> {
                    long startedMs = System.currentTimeMillis();
                    witness.record(
                            instance.getId(),
                            context.getExecution().executionTime.toEpochMilli(),
                            startedMs);
                    return reschedule;
                });
    }

    private static DataSource connect(URI url) {
        if (url.getHost() == null || url.getUserInfo() == null) {
            refuse("URL must be like postgres://USER:PASSWORD@HOST:PORT/DATABASE");
        }
        // JDBC takes the user and the password apart from the address.
        String[] login = url.getUserInfo().split(":", 2);
        String address = url.toString().substring(url.toString().indexOf('@') + 1);
        HikariConfig config = new HikariConfig();
        config.setJdbcUrl("jdbc:postgresql://" + address);
        config.setUsername(login[0]);
        config.setPassword(login.length == 2 ? login[1] : null);
        // Each worker, the poller and the three housekeepers get a connection, so that none of them waits.
        config.setMaximumPoolSize(THREADS + 4);
        return new HikariDataSource(config);
    }

    private static String dbSchedulerVersion() throws IOException {
        try (InputStream pom = Scheduler.class.getResourceAsStream(DB_SCHEDULER_POM)) {
            Properties properties = new Properties();
            properties.load(pom);
            return properties.getProperty("version");
        }
    }

    private static int positive(String meaning, String text) {
        int value = text.matches("[0-9]{1,9}") ? Integer.parseInt(text) : 0;
        if (value < 1) {
            refuse(meaning + " must be a number from 1 up, not '" + text + "'");
        }
        return value;
    }

    private static void refuse(String message) {
        System.err.println(message);
        Runtime.getRuntime().halt(2);
    }
}
