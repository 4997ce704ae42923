package io.daphnis.elasticjobtest;

import com.dangdang.ddframe.job.api.ShardingContext;
import com.dangdang.ddframe.job.api.dataflow.DataflowJob;
import com.dangdang.ddframe.job.api.simple.SimpleJob;
import java.util.Collections;
import java.util.List;

/** Jobs for ElasticJob 2, which print their context. */
public final class Version2 {
    private Version2() {}

    public static class Simple implements SimpleJob {
        @Override
        public void execute(ShardingContext context) {
            System.out.println(context);
        }
    }

    public static class Flow implements DataflowJob<ShardingContext> {
        @Override
        public List<ShardingContext> fetchData(ShardingContext context) {
            return Collections.singletonList(context);
        }

        @Override
        public void processData(ShardingContext context, List<ShardingContext> data) {
            data.forEach(System.out::println);
        }
    }
}
