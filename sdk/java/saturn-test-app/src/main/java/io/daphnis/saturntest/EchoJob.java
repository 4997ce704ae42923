package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** Prints a line, and returns what it was given. */
public class EchoJob extends NotingJob {
    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        System.out.println("hello from " + shard);
        return new SaturnJobReturn(job + "|" + shard + "|" + param + "|" + context.getShardingTotalCount() + "|"
                + context.getJobParameter() + "|" + context.getShardingItems() + "|"
                + context.getShardingItemParameters());
    }
}
