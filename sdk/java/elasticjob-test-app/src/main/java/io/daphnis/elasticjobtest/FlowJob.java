package io.daphnis.elasticjobtest;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.dataflow.job.DataflowJob;

/** Has three batches. With the job parameter {@code fetch} or {@code process}, it has no end and waits in that step. */
public class FlowJob implements DataflowJob<Integer> {
    private int fetches;

    @Override
    public List<Integer> fetchData(ShardingContext context) {
        step("fetch", context);
        if (++fetches > 3 && context.getJobParameter().isEmpty()) {
            return fetches == 4 ? new ArrayList<>() : null;
        }
        return new ArrayList<>(Arrays.asList(fetches, -fetches));
    }

    @Override
    public void processData(ShardingContext context, List<Integer> data) {
        step("process", context);
        System.out.println(data);
        data.clear();
    }

    private static void step(String name, ShardingContext context) {
        Ledger.note(name);
        if (context.getJobParameter().equals(name)) {
            Ledger.noteInterrupt();
        }
    }
}
