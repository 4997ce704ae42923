package io.daphnis.bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.apache.shardingsphere.elasticjob.api.JobConfiguration;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.ScheduleJobBootstrap;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperConfiguration;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperRegistryCenter;
import org.quartz.SchedulerException;
import org.quartz.impl.SchedulerRepository;

/** One ElasticJob executor for the benchmark. A line N on standard input schedules the first N jobs. */
public final class Driver {
    private static final String ELASTICJOB_POM =
            "/META-INF/maven/org.apache.shardingsphere.elasticjob/elasticjob-lite-core/pom.properties";

    private Driver() {}

    public static void main(String[] args) throws IOException, SchedulerException {
        // Quartz's threads would keep a failed driver alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        if (args.length != 4) {
            refuse("usage: java -jar driver.jar ZOOKEEPER NAME MAX_JOBS SHARDS");
        }
        int maxJobs = number("MAX_JOBS", args[2], 1, Integer.MAX_VALUE);
        int shards = number("SHARDS", args[3], 1, Integer.MAX_VALUE);
        Witness witness = new Witness("witness." + args[1]);
        ZookeeperRegistryCenter registry = new ZookeeperRegistryCenter(new ZookeeperConfiguration(args[0], "bench"));
        registry.init();

        List<ScheduleJobBootstrap> jobs = new ArrayList<>();
        for (int job = 0; job < maxJobs; job++) {
            jobs.add(register(registry, new WitnessedJob(job, shards, witness), shards));
        }
        System.out.println("ready " + elasticJobVersion());
        scheduleOnRequest(jobs);
        witness.flushAndHalt();
    }

    private static ScheduleJobBootstrap register(ZookeeperRegistryCenter registry, WitnessedJob job, int shards)
            throws SchedulerException {
        JobConfiguration configuration = JobConfiguration.newBuilder(job.getName(), shards)
                .cron("* * * * * ?")
                .failover(true)
                .monitorExecution(true)
                // The default gives every job's leftover shards to the same executors.
                .jobShardingStrategyType("ROUND_ROBIN")
                .build();
        ScheduleJobBootstrap bootstrap = new ScheduleJobBootstrap(registry, job, configuration);
        // ElasticJob makes a Quartz scheduler for each job, under the job's name.
        SchedulerRepository.getInstance()
                .lookup(job.getName())
                .getListenerManager()
                .addJobListener(job);
        return bootstrap;
    }

    private static void scheduleOnRequest(List<ScheduleJobBootstrap> jobs) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int scheduled = 0;
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            int wanted = number("the count of jobs to schedule", line.strip(), 0, jobs.size());
            while (scheduled < wanted) {
                jobs.get(scheduled++).schedule();
            }
            System.out.println("scheduled " + wanted);
        }
    }

    private static String elasticJobVersion() throws IOException {
        try (InputStream pom = ScheduleJobBootstrap.class.getResourceAsStream(ELASTICJOB_POM)) {
            Properties properties = new Properties();
            properties.load(pom);
            return properties.getProperty("version");
        }
    }

    private static int number(String meaning, String text, int least, int most) {
        long value = text.matches("[0-9]{1,10}") ? Long.parseLong(text) : -1;
        if (value < least || value > most) {
            refuse(meaning + " must be a number from " + least + " to " + most + ", not '" + text + "'");
        }
        return (int) value;
    }

    private static void refuse(String message) {
        System.err.println(message);
        Runtime.getRuntime().halt(2);
    }
}
