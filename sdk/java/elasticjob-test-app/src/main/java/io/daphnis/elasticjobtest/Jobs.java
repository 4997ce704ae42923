package io.daphnis.elasticjobtest;

import java.util.function.BiFunction;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;

/** Supplies a bean behind a proxy, an instance for each job, and for the job {@code wrong} no job at all. */
public class Jobs implements BiFunction<String, Class<?>, Object>, AutoCloseable {
    private final AnnotationConfigApplicationContext spring = new AnnotationConfigApplicationContext(SpringJob.class);

    @Override
    public Object apply(String job, Class<?> type) {
        if (job.equals("wrong")) {
            return job;
        }
        if (type == SpringJob.class || type == Broken.NoBean.class) {
            return new ProxyFactory(spring.getBean(type)).getProxy();
        }
        return type == GreetingJob.class ? new GreetingJob("hello from " + job) : null;
    }

    @Override
    public void close() {
        spring.close();
        Ledger.note("closed");
    }
}
