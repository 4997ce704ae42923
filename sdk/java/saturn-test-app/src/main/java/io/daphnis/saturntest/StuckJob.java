package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** Never ends by itself. It sleeps until interrupted or, with the shard parameter {@code spin}, ignores even that. */
public class StuckJob extends NotingJob {
    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context)
            throws InterruptedException {
        boolean spin = param.equals("spin");
        while (true) {
            if (!spin) {
                Thread.sleep(Long.MAX_VALUE);
            }
        }
    }
}
