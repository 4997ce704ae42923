package io.daphnis.spring;

import io.daphnis.worker.Context;
import io.daphnis.worker.Handler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Arrays;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import javax.sql.DataSource;
import org.aopalliance.intercept.MethodInterceptor;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/**
 * Cancels the SQL statement of a stopped handler. An interrupt does not end a driver's read from its socket, so without
 * this the worker would be killed, and the database would go on with the statement and keep its locks. It also keeps the
 * handler's transaction from committing, because a loop of short statements never notices a cancel.
 */
final class JdbcCancellation implements BeanPostProcessor {
    /** A driver ignores a cancel that comes before it has sent the statement, so the check repeats. */
    private static final long CHECK_MILLIS = 200;

    /** Statements that begin after the stop may be cleaning up, so they get this much time in all. */
    private static final long CLEAN_UP_MILLIS = 1000;

    /** This is the standard SQL state for a cancelled operation. Unlike a deadlock's, it invites no retry. */
    private static final String CANCELLED = "HY008";

    /** A cancel can block on the network, and one slow database should not hold up the other stops. */
    private static final int WATCHER_THREADS = 4;

    /** It is not inherited, because a pool's thread would then answer to whichever call created it. */
    private static final ThreadLocal<Call> CURRENT = new ThreadLocal<>();

    private final ScheduledThreadPoolExecutor watchers;

    JdbcCancellation() {
        CustomizableThreadFactory threads = new CustomizableThreadFactory("daphnis-jdbc-");
        threads.setDaemon(true);
        threads.setThreadGroup(Thread.currentThread().getThreadGroup());
        watchers = new ScheduledThreadPoolExecutor(WATCHER_THREADS, threads);
        watchers.setRemoveOnCancelPolicy(true);
    }

    /** Runs a handler, so that the statements of this thread end with its call. */
    static String during(Context context, Handler handler) throws Exception {
        CURRENT.set(new Call(context));
        try {
            return handler.handle(context);
        } finally {
            CURRENT.remove();
        }
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (!(bean instanceof DataSource)) {
            return bean;
        }
        MethodInterceptor watching = invocation -> {
            Object result = invocation.proceed();
            boolean watch = invocation.getMethod().getReturnType() == Connection.class && CURRENT.get() != null;
            return watch && result != null ? watched((Connection) result) : result;
        };
        if (bean instanceof Advised proxy && !proxy.isFrozen()) {
            proxy.addAdvice(0, watching);
            return bean;
        }
        if (!canSubclass(bean.getClass())) {
            LogFactory.getLog(JdbcCancellation.class)
                    .warn("A stop cannot cancel the statements of the DataSource '" + name
                            + "', because its class or one of its public methods is final");
            return bean;
        }
        // The proxy is a subclass, because applications inject a pool by its own class too.
        ProxyFactory factory = new ProxyFactory(bean);
        factory.setProxyTargetClass(true);
        factory.addAdvice(watching);
        return factory.getProxy();
    }

    /** A final method would run on the proxy itself, whose fields are empty. */
    private static boolean canSubclass(Class<?> type) {
        return !Modifier.isFinal(type.getModifiers())
                && Arrays.stream(type.getMethods())
                        .filter(method -> method.getDeclaringClass() != Object.class)
                        .map(Method::getModifiers)
                        .noneMatch(modifiers -> Modifier.isFinal(modifiers) && !Modifier.isStatic(modifiers));
    }

    private Object watched(Connection connection) {
        Transaction transaction = new Transaction(connection);
        return proxy(Connection.class, (method, arguments) -> {
            if (method.getName().equals("commit")) {
                transaction.refuseIfStopped();
            }
            Object result = method.invoke(connection, arguments);
            if (method.getName().equals("rollback") && arguments == null) {
                transaction.begin();
            }
            return result instanceof Statement statement ? watched(method.getReturnType(), statement) : result;
        });
    }

    private Object watched(Class<?> type, Statement statement) {
        return proxy(type, (method, arguments) -> {
            Call call = CURRENT.get();
            if (call == null || !method.getName().startsWith("execute")) {
                return method.invoke(statement, arguments);
            }
            Execution execution = new Execution(call.context, statement);
            long delay = call.context.cancelled() ? call.cleanUpMillisLeft() : CHECK_MILLIS;
            Future<?> checks =
                    watchers.scheduleWithFixedDelay(execution::check, delay, CHECK_MILLIS, TimeUnit.MILLISECONDS);
            try {
                return method.invoke(statement, arguments);
            } finally {
                checks.cancel(false);
                execution.end();
            }
        });
    }

    private static Object proxy(Class<?> type, Forwarder forwarder) {
        ClassLoader loader = JdbcCancellation.class.getClassLoader();
        return Proxy.newProxyInstance(loader, new Class<?>[] {type}, (proxy, method, arguments) -> {
            // The target would not find its proxy equal to itself, and Spring compares connections.
            if (method.getName().equals("equals")) {
                return proxy == arguments[0];
            }
            try {
                return forwarder.forward(method, arguments);
            } catch (InvocationTargetException wrapper) {
                throw wrapper.getCause();
            }
        });
    }

    private interface Forwarder {
        Object forward(Method method, Object[] arguments) throws ReflectiveOperationException, SQLException;
    }

    /** Only the handler's own thread uses it. */
    private static final class Call {
        private final Context context;
        private Long cleanUpStart;

        Call(Context context) {
            this.context = context;
        }

        long cleanUpMillisLeft() throws SQLException {
            if (cleanUpStart == null) {
                cleanUpStart = System.nanoTime();
            }
            long left = CLEAN_UP_MILLIS - TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - cleanUpStart);
            if (left <= 0) {
                throw new SQLException("the job is being stopped, so it may run no more SQL statements", CANCELLED);
            }
            return left;
        }
    }

    /** It stands for the present transaction of one connection. */
    private static final class Transaction {
        private final Connection connection;

        /** The transaction began after the stop of this call, so it is a clean-up and may commit. */
        private Call cleansUpFor;

        Transaction(Connection connection) {
            this.connection = connection;
            begin();
        }

        void begin() {
            cleansUpFor = stoppedCall();
        }

        /** It rolls back first, because Spring next turns auto-commit on, which would commit the work. */
        void refuseIfStopped() throws SQLException {
            Call stopped = stoppedCall();
            if (stopped != null && stopped != cleansUpFor && !connection.getAutoCommit()) {
                connection.rollback();
                begin();
                throw new SQLException("the job is being stopped, so its transaction was rolled back", CANCELLED);
            }
        }

        private static Call stoppedCall() {
            Call call = CURRENT.get();
            return call != null && call.context.cancelled() ? call : null;
        }
    }

    /** Its lock keeps a late cancel from reaching the connection's next statement, which may be another call's. */
    private static final class Execution {
        private final Context context;
        private final Statement statement;
        private boolean ended;
        private boolean reported;

        Execution(Context context, Statement statement) {
            this.context = context;
            this.statement = statement;
        }

        synchronized void check() {
            if (ended || !context.cancelled()) {
                return;
            }
            report("cancelling the running SQL statement");
            try {
                statement.cancel();
            } catch (SQLException | RuntimeException refusal) {
                context.log("cannot cancel the SQL statement: " + refusal);
                ended = true;
            }
        }

        synchronized void end() {
            ended = true;
        }

        private void report(String line) {
            if (!reported) {
                reported = true;
                context.log(line);
            }
        }
    }
}
