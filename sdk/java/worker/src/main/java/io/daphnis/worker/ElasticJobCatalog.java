package io.daphnis.worker;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** An app's SimpleJob and DataflowJob classes as handlers, each named by its class. */
final class ElasticJobCatalog implements Catalog {
    private final ElasticJobApp app;
    private final boolean streaming;

    /** Outside all calls, so that a pool which a job's constructor starts is not stopped with one. */
    private final ExecutorService creatingThread = Executors.newSingleThreadExecutor();

    /** By job and class, since an edit or a stage can give one job another class. */
    private final Map<List<String>, Registration> jobs = new ConcurrentHashMap<>();

    ElasticJobCatalog(ElasticJobApp app, boolean streaming) {
        this.app = app;
        this.streaming = streaming;
    }

    @Override
    public Registration find(String job, String className) throws Exception {
        List<String> key = Arrays.asList(job, className);
        if (!jobs.containsKey(key)) {
            try {
                creatingThread
                        .submit(() -> jobs.containsKey(key) ? null : jobs.put(key, create(job, className)))
                        .get();
            } catch (ExecutionException wrapper) {
                throw Reflection.unwrap(wrapper);
            }
        }
        return jobs.get(key);
    }

    private Registration create(String job, String className) throws Exception {
        Class<?> type = app.jobClass(className);
        ElasticJobApi api = ElasticJobApi.of(type);
        return new Registration(new ElasticJobHandler(api, app.jobInstance(job, type), streaming));
    }
}
