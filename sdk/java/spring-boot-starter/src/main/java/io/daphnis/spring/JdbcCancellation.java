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
 * this the worker would be killed, and the database would go on with the statement and keep its locks.
 */
final class JdbcCancellation implements BeanPostProcessor {
    /** A driver ignores a cancel that comes before it has sent the statement, so the check repeats. */
    private static final long CHECK_MILLIS = 200;

    /** A statement that begins after the stop is probably cleaning up, so it gets some time. */
    private static final long CLEAN_UP_MILLIS = 1000;

    /** A cancel can block on the network, and one slow database should not hold up the other stops. */
    private static final int WATCHER_THREADS = 4;

    /** It is not inherited, because a pool's thread would then answer to whichever call created it. */
    private static final ThreadLocal<Context> CURRENT = new ThreadLocal<>();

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
        CURRENT.set(context);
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
        return proxy(Connection.class, (method, arguments) -> {
            Object result = method.invoke(connection, arguments);
            return result instanceof Statement statement ? watched(method.getReturnType(), statement) : result;
        });
    }

    private Object watched(Class<?> type, Statement statement) {
        return proxy(type, (method, arguments) -> {
            Context context = CURRENT.get();
            if (context == null || !method.getName().startsWith("execute")) {
                return method.invoke(statement, arguments);
            }
            Execution execution = new Execution(context, statement);
            long delay = context.cancelled() ? CLEAN_UP_MILLIS : CHECK_MILLIS;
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
        Object forward(Method method, Object[] arguments) throws ReflectiveOperationException;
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
