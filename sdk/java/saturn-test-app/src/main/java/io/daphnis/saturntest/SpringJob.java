package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** A bean. It has a getObject too, which must lose to the application. */
public class SpringJob extends NotingJob {
    private final String origin;

    public SpringJob(String origin) {
        this.origin = origin;
    }

    public static Object getObject() {
        return new SpringJob("from getObject");
    }

    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        return new SaturnJobReturn(origin);
    }
}
