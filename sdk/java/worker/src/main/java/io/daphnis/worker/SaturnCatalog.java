package io.daphnis.worker;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;

/** A Saturn app's jobs as handlers, each named by its class. */
final class SaturnCatalog implements Catalog {
    private final SaturnApp app;
    private final SaturnApi api;

    /** A pool's threads join the group of whoever made its factory, and these must not join a call's. */
    private final ThreadFactory outsideCalls = Executors.defaultThreadFactory();

    private final Map<String, ExecutorService> callbackThreads = new ConcurrentHashMap<>();

    /** By job and class, since an edit or a stage can give one job another class. */
    private final Map<List<String>, SaturnJob> jobs = new ConcurrentHashMap<>();

    SaturnCatalog(SaturnApp app, SaturnApi api) {
        this.app = app;
        this.api = api;
    }

    @Override
    public Registration find(String job, String className) throws Exception {
        return job(job, className).awaitReady();
    }

    @Override
    public void jobChanged(String job, String className, boolean enabled) {
        job(job, className).setEnabled(enabled);
    }

    /** Lets a last onDisabled finish before the application is destroyed. */
    void finishCallbacks() throws InterruptedException {
        for (ExecutorService thread : callbackThreads.values()) {
            thread.shutdown();
            thread.awaitTermination(Long.MAX_VALUE, TimeUnit.SECONDS);
        }
    }

    private SaturnJob job(String job, String className) {
        ExecutorService thread =
                callbackThreads.computeIfAbsent(job, unused -> Executors.newSingleThreadExecutor(outsideCalls));
        return jobs.computeIfAbsent(
                Arrays.asList(job, className), unused -> new SaturnJob(job, className, app, api, thread));
    }
}
