package io.daphnis.elasticjobtest;

import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;
import org.springframework.beans.factory.annotation.Value;

public class SpringJob implements SimpleJob {
    @Value("${elasticjob.enabled:true}")
    private String enabled;

    @Override
    public void execute(ShardingContext context) {
        System.out.println("elasticjob.enabled is " + enabled);
    }

    public static class Inheriting extends SpringJob {}
}
