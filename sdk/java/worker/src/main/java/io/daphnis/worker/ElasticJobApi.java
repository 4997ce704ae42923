package io.daphnis.worker;

import java.lang.management.ManagementFactory;
import java.lang.reflect.Constructor;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The interface that a job implements, in the version of ElasticJob that its app ships. */
final class ElasticJobApi {
    private static final String VERSION_2 = "com.dangdang.ddframe.job.";
    private static final String VERSION_3 = "org.apache.shardingsphere.elasticjob.";
    private static final List<String> INTERFACES = Arrays.asList(
            VERSION_3 + "simple.job.SimpleJob",
            VERSION_3 + "dataflow.job.DataflowJob",
            VERSION_2 + "api.simple.SimpleJob",
            VERSION_2 + "api.dataflow.DataflowJob");
    private static final String PID =
            ManagementFactory.getRuntimeMXBean().getName().split("@")[0];

    private final Class<?> jobInterface;
    private final Map<String, Method> methods = new HashMap<>();
    private final Class<?> contextClass;

    private ElasticJobApi(Class<?> jobInterface) {
        this.jobInterface = jobInterface;
        for (Method method : jobInterface.getMethods()) {
            methods.put(method.getName(), method);
        }
        // Not by name, because ShardingContext has moved within version 3.
        contextClass = methods.get(isSimple() ? "execute" : "fetchData").getParameterTypes()[0];
    }

    static ElasticJobApi of(Class<?> jobClass) throws Failure {
        for (String name : INTERFACES) {
            try {
                Class<?> candidate = Class.forName(name, false, jobClass.getClassLoader());
                if (candidate.isAssignableFrom(jobClass)) {
                    return new ElasticJobApi(candidate);
                }
            } catch (ClassNotFoundException notShipped) {
                // An app has one version, and perhaps one kind of job.
            }
        }
        throw new Failure(jobClass.getName() + " is neither a SimpleJob nor a DataflowJob of ElasticJob 2.1 or 3");
    }

    boolean isSimple() {
        return methods.containsKey("execute");
    }

    /** By the interface, since a proxy need not be of the job's class. */
    void check(Object instance) throws Failure {
        if (!jobInterface.isInstance(instance)) {
            throw new Failure("the factory supplied a " + instance.getClass().getName() + ", which is not a "
                    + jobInterface.getSimpleName());
        }
    }

    Object call(Object instance, String method, Object... arguments) throws Exception {
        return Reflection.invoke(methods.get(method), instance, arguments);
    }

    Object shardingContext(Context context) throws Exception {
        String job = context.job();
        int shard = context.shard();
        String taskId = String.join("@-@", job, String.valueOf(shard), "READY", context.executor(), PID);
        // As in ElasticJob, an absent parameter is null for a shard, and empty for a job.
        String shardParam = context.shardParam().isEmpty() ? null : context.shardParam();
        if (!contextClass.getName().startsWith(VERSION_2)) {
            Constructor<?> constructor = contextClass.getConstructor(
                    String.class, String.class, int.class, String.class, int.class, String.class);
            return Reflection.construct(
                    constructor, job, taskId, context.shardCount(), context.param(), shard, shardParam);
        }
        Class<?> allShards = Reflection.load(contextClass.getClassLoader(), VERSION_2 + "executor.ShardingContexts");
        Object shards = Reflection.construct(
                allShards.getConstructor(String.class, String.class, int.class, String.class, Map.class),
                taskId,
                job,
                context.shardCount(),
                context.param(),
                Collections.singletonMap(shard, shardParam));
        return Reflection.construct(contextClass.getConstructor(allShards, int.class), shards, shard);
    }
}
