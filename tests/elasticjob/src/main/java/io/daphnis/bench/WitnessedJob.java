package io.daphnis.bench;

import java.util.concurrent.atomic.AtomicLongArray;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;
import org.quartz.CronTrigger;
import org.quartz.JobExecutionContext;
import org.quartz.listeners.JobListenerSupport;

/**
 * A job that records each call with the fire it belongs to.
 *
 * <p>ElasticJob hides the fire time from handlers, so this also listens to the job's Quartz scheduler. That has one
 * worker thread, which tells the listener, runs the shards, waits for them and then runs any catch-ups. So fires never
 * overlap, and a shard's first call after a fire is that fire's own.
 */
final class WitnessedJob extends JobListenerSupport implements SimpleJob {
    private static final long NO_FIRE = 0;

    private final int number;
    private final Witness witness;
    private final AtomicLongArray unclaimedFireMs;

    WitnessedJob(int number, int shards, Witness witness) {
        this.number = number;
        this.witness = witness;
        unclaimedFireMs = new AtomicLongArray(shards);
    }

    @Override
    public String getName() {
        return "j" + number;
    }

    @Override
    public void jobToBeExecuted(JobExecutionContext fire) {
        // Failover starts the job with a one-off trigger, which is no fire of the schedule.
        long scheduledMs = fire.getTrigger() instanceof CronTrigger
                ? fire.getScheduledFireTime().getTime()
                : NO_FIRE;
        for (int shard = 0; shard < unclaimedFireMs.length(); shard++) {
            unclaimedFireMs.set(shard, scheduledMs);
        }
    }

    @Override
    public void execute(ShardingContext context) {
        long startedMs = System.currentTimeMillis();
        int shard = context.getShardingItem();
        witness.record(number, shard, unclaimedFireMs.getAndSet(shard, NO_FIRE), startedMs);
    }
}
