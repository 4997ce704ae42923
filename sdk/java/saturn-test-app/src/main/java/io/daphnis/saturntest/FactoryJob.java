package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;
import java.util.concurrent.atomic.AtomicInteger;

/** Comes from getObject, and counts the calls of its instance. */
public class FactoryJob extends NotingJob {
    private final AtomicInteger calls = new AtomicInteger();
    private String origin = "from the constructor";

    public static Object getObject() {
        FactoryJob job = new FactoryJob();
        job.origin = "from getObject";
        return job;
    }

    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        return new SaturnJobReturn(origin + ", call " + calls.incrementAndGet());
    }
}
