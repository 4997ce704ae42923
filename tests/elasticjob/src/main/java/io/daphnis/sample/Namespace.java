package io.daphnis.sample;

import java.io.IOException;
import java.lang.reflect.Field;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.shardingsphere.elasticjob.api.JobConfiguration;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.dataflow.job.DataflowJob;
import org.apache.shardingsphere.elasticjob.infra.env.IpUtils;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.OneOffJobBootstrap;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.ScheduleJobBootstrap;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperConfiguration;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperRegistryCenter;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;

/**
 * Registers a job of each kind in the namespace {@code shop}, for the tests of {@code daphnis import}. It runs the
 * script and the request once, and stays until its standard input ends.
 *
 * <p>Arguments: ZooKeeper's hosts, its digest, and the URL for the request.
 */
public final class Namespace {
    private Namespace() {}

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        // Quartz's threads would keep a failed process alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        stayOnLoopback();
        ZookeeperConfiguration zookeeper = new ZookeeperConfiguration(args[0], "shop");
        zookeeper.setDigest(args[1]);
        ZookeeperRegistryCenter registry = new ZookeeperRegistryCenter(zookeeper);
        registry.init();

        JobConfiguration settle = JobConfiguration.newBuilder("settle", 2)
                .cron("0 30 2 * * ?")
                .timeZone("GMT+08:00")
                .shardingItemParameters("0=north,1=south")
                .description("结算")
                .failover(true)
                .build();
        new ScheduleJobBootstrap(registry, new Settle(), settle).schedule();
        JobConfiguration drain = JobConfiguration.newBuilder("drain", 1)
                .cron("0 0/5 * * * ?")
                .setProperty("streaming.process", "true")
                .disabled(true)
                .build();
        new ScheduleJobBootstrap(registry, new Drain(), drain).schedule();
        JobConfiguration script = JobConfiguration.newBuilder("script", 2)
                .shardingItemParameters("0=$(touch hacked)")
                .jobParameter("a=1&b=\"<2>\"")
                .setProperty("script.command.line", "sh record.sh  'one' \"two words\" it\"'\"s $HOME a\\b ''")
                .build();
        new OneOffJobBootstrap(registry, "SCRIPT", script).execute();
        JobConfiguration request = JobConfiguration.newBuilder("request", 1)
                .jobParameter("a=1")
                .setProperty("http.uri", args[2])
                .setProperty("http.method", "POST")
                .setProperty("http.data", "x=1&END")
                .setProperty("http.read.timeout.milliseconds", "60000")
                .build();
        new OneOffJobBootstrap(registry, "HTTP", request).execute();

        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    /** Left to itself, ElasticJob probes the host's other interfaces and asks a name server. */
    private static void stayOnLoopback() throws ReflectiveOperationException {
        for (String name : List.of("cachedIpAddress", "cachedHostName")) {
            Field field = IpUtils.class.getDeclaredField(name);
            field.setAccessible(true);
            field.set(null, "127.0.0.1");
        }
    }

    /** Prints its shard's parameter. */
    public static final class Settle implements SimpleJob {
        @Override
        public void execute(ShardingContext context) {
            System.out.println("settled " + context.getShardingParameter());
        }
    }

    /** Has two batches. */
    public static final class Drain implements DataflowJob<Integer> {
        private final AtomicInteger fetches = new AtomicInteger();

        @Override
        public List<Integer> fetchData(ShardingContext context) {
            int batch = fetches.incrementAndGet();
            return batch > 2 ? List.of() : List.of(batch);
        }

        @Override
        public void processData(ShardingContext context, List<Integer> data) {
            System.out.println("drained " + data);
        }
    }
}
