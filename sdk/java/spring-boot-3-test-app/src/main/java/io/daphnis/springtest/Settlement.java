package io.daphnis.springtest;

import com.zaxxer.hikari.HikariDataSource;
import io.daphnis.spring.DaphnisBeforeForceStop;
import io.daphnis.spring.DaphnisHandler;
import io.daphnis.spring.DaphnisPostForceStop;
import io.daphnis.worker.Context;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** It is lazy, has a proxy and asks for the pool by its own class, because the starter must cope with all three. */
@Lazy
@Service
class Settlement {
    private static final Logger LOG = LoggerFactory.getLogger(Settlement.class);

    private final JdbcTemplate jdbc;
    private final HikariDataSource pool;
    private final AsyncTaskExecutor tasks;

    Settlement(
            JdbcTemplate jdbc, HikariDataSource pool, @Qualifier("applicationTaskExecutor") AsyncTaskExecutor tasks) {
        this.jdbc = jdbc;
        this.pool = pool;
        this.tasks = tasks;
    }

    @DaphnisHandler("regions")
    void regions(Context context) {
        context.addShards(jdbc.queryForList("select region from settled order by region", String.class));
    }

    /** The job's parameter is one more statement for the transaction, with which a test makes it fail or block. */
    @DaphnisHandler("settle")
    @Transactional(rollbackFor = Exception.class)
    public String settle(Context context) throws Exception {
        // Spring's pool creates a thread for this task, and a stop must not wait for that thread.
        tasks.submit(() -> {}).get();
        LOG.info("settling {}", context.shardParam());
        jdbc.update("insert into settled values (?)", context.shardParam());
        if (!context.param().isEmpty()) {
            jdbc.execute(context.param());
        }
        return "settled " + context.shardParam();
    }

    @DaphnisBeforeForceStop("settle")
    void stopping(Context context) {
        report("stopping", context);
    }

    @DaphnisPostForceStop("settle")
    void stopped(Context context) {
        report("stopped", context);
        jdbc.update("insert into settled values ('hook')");
    }

    private void report(String step, Context context) {
        int busy = pool.getHikariPoolMXBean().getActiveConnections();
        LOG.info("{} for {} with {} in use", step, context.stopCause().orElseThrow(), busy);
    }
}
