package io.daphnis.springtest;

import com.zaxxer.hikari.HikariDataSource;
import io.daphnis.spring.DaphnisBeforeForceStop;
import io.daphnis.spring.DaphnisHandler;
import io.daphnis.spring.DaphnisPostForceStop;
import io.daphnis.worker.Context;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.annotation.Lazy;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionTemplate;

/** It is lazy, has a proxy and asks for the pool by its own class, because the starter must cope with all three. */
@Lazy
@Service
class Settlement {
    private static final Logger LOG = LoggerFactory.getLogger(Settlement.class);

    private final JdbcTemplate jdbc;
    private final HikariDataSource pool;
    private final AsyncTaskExecutor tasks;
    private final TransactionTemplate transactions;

    Settlement(
            JdbcTemplate jdbc,
            HikariDataSource pool,
            TransactionTemplate transactions,
            @Qualifier("applicationTaskExecutor") AsyncTaskExecutor tasks) {
        this.jdbc = jdbc;
        this.pool = pool;
        this.tasks = tasks;
        this.transactions = transactions;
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

    /** It takes no notice of the stop. It then returns or, with a parameter, repeats that statement for ever. */
    @DaphnisHandler("stubborn")
    @Transactional
    public void stubborn(Context context) {
        jdbc.update("insert into settled values ('stubborn')");
        awaitStop();
        while (!context.param().isEmpty()) {
            jdbc.execute(context.param());
        }
    }

    @DaphnisHandler("tidy")
    void tidy() {
        awaitStop();
        transactions.executeWithoutResult(status -> jdbc.update("delete from settled where region = 'tidy'"));
    }

    /** The interrupt is the last step of a cancel, so none can come after this has cleared it. */
    private static void awaitStop() {
        LOG.info("waiting for the stop");
        while (!Thread.interrupted()) {
            LockSupport.park();
        }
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
