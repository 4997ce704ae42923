package io.daphnis.elasticjobtest;

import java.util.concurrent.Semaphore;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;
import org.springframework.stereotype.Component;

/** Prints its context, unless the job's parameter is {@code throw} or {@code wait}. It is not public, on purpose. */
@Component
class EchoJob implements SimpleJob {
    EchoJob() {
        Ledger.note("created");
        // A stop that took this thread for the call's would wait for it for ever.
        new Thread(() -> new Semaphore(0).acquireUninterruptibly()).start();
    }

    @Override
    public void execute(ShardingContext context) {
        if (context.getJobParameter().equals("throw")) {
            throw new IllegalStateException("boom");
        }
        if (context.getJobParameter().equals("wait")) {
            Ledger.noteInterrupt();
        }
        System.out.println(context);
    }
}
