package io.daphnis.elasticjobtest;

import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;

public class GreetingJob implements SimpleJob {
    private final String greeting;

    public GreetingJob(String greeting) {
        this.greeting = greeting;
    }

    @Override
    public void execute(ShardingContext context) {
        System.out.println(greeting);
    }
}
