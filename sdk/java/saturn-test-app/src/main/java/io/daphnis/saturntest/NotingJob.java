package io.daphnis.saturntest;

import com.vip.saturn.job.AbstractSaturnJavaJob;
import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** Notes every callback in the ledger. A hook's extra is {@code same} if it got the context that the job got. */
public abstract class NotingJob extends AbstractSaturnJavaJob {
    protected abstract SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context)
            throws InterruptedException;

    @Override
    public SaturnJobReturn handleJavaJob(String job, Integer shard, String param, SaturnJobExecutionContext context)
            throws InterruptedException {
        context.getCustomContext().put("mark", "same");
        Ledger.note("start", job, shard, param);
        try {
            return work(job, shard, param, context);
        } finally {
            Ledger.note("end", job, shard, null);
        }
    }

    @Override
    public void onEnabled(String job) {
        Ledger.note("onEnabled", job, null, null);
    }

    @Override
    public void onDisabled(String job) {
        Ledger.note("onDisabled", job, null, null);
    }

    @Override
    public void beforeTimeout(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        noteHook("beforeTimeout", job, shard, context);
    }

    @Override
    public void onTimeout(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        noteHook("onTimeout", job, shard, context);
    }

    @Override
    public void beforeForceStop(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        noteHook("beforeForceStop", job, shard, context);
    }

    @Override
    public void postForceStop(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        noteHook("postForceStop", job, shard, context);
    }

    private static void noteHook(String hook, String job, Integer shard, SaturnJobExecutionContext context) {
        Ledger.note(hook, job, shard, context.getCustomContext().get("mark"));
    }
}
