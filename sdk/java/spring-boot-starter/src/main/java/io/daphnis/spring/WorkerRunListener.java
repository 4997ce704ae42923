package io.daphnis.spring;

import io.daphnis.worker.Worker;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.beans.factory.BeanCreationException;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringApplicationRunListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.Ordered;

/**
 * Turns the application into a worker if an executor started it, and otherwise does nothing. It overrides only the
 * methods whose signatures are the same in Spring Boot 3 and 4.
 */
final class WorkerRunListener implements SpringApplicationRunListener, Ordered {
    /** An attempt's message quotes the last 600 bytes of a worker's output, and the reason must fit in them. */
    private static final int MAX_REASON_CHARS = 520;

    /** Spring Cloud runs further applications inside the first one, and those must not serve. */
    private static final AtomicBoolean CLAIMED = new AtomicBoolean();

    /** It is null unless this application is the worker. */
    private final Worker worker;

    WorkerRunListener(SpringApplication application, String[] arguments) {
        if (!WorkerMode.active() || CLAIMED.getAndSet(true)) {
            worker = null;
            return;
        }
        // The worker wraps System.out, which has to happen before logging starts. It reads the bytes as UTF-8.
        worker = new Worker();
        System.setProperty("logging.charset.console", "UTF-8");
        application.setBannerMode(Banner.Mode.OFF);
    }

    /** It comes last, so that the application's own listeners have run before the first call. */
    @Override
    public int getOrder() {
        return LOWEST_PRECEDENCE;
    }

    @Override
    public void contextPrepared(ConfigurableApplicationContext context) {
        if (worker != null) {
            WorkerMode.applyTo(context);
        }
    }

    @Override
    public void started(ConfigurableApplicationContext context, Duration timeTaken) {
        if (worker != null) {
            DaphnisHandlers.register(context, worker);
        }
    }

    /** In a worker it never returns, because what follows {@code run} in {@code main} is the web service's code. */
    @Override
    public void ready(ConfigurableApplicationContext context, Duration timeTaken) {
        if (worker == null) {
            return;
        }
        int status = 1;
        try (context) {
            worker.serve();
            status = 0;
        } catch (RuntimeException error) {
            error.printStackTrace();
        }
        // The application's own threads would keep the process alive.
        System.exit(status);
    }

    @Override
    public void failed(ConfigurableApplicationContext context, Throwable error) {
        if (worker == null) {
            return;
        }
        // Spring Boot has yet to print its long report, and the executor quotes only the end of the output.
        String reason = reason(error);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> System.err.println("\ndaphnis worker: " + reason)));
        exitAfter(Thread.currentThread());
    }

    /** A thread that a bean has left behind would otherwise hide the failure until the job's start_timeout. */
    private static void exitAfter(Thread starter) {
        Runnable exit = () -> {
            try {
                starter.join();
            } catch (InterruptedException interrupt) {
                // The process has to end either way.
            }
            System.exit(1);
        };
        new Thread(exit, "daphnis-exit").start();
    }

    private static String reason(Throwable error) {
        String reason;
        if (error instanceof DaphnisHandlers.Unusable) {
            reason = error.getMessage();
        } else {
            String bean = "";
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                if (cause instanceof BeanCreationException creation && creation.getBeanName() != null) {
                    bean = "bean '" + creation.getBeanName() + "': ";
                }
            }
            reason = "the Spring application did not start: " + bean + NestedExceptionUtils.getMostSpecificCause(error);
        }
        return reason.length() <= MAX_REASON_CHARS ? reason : reason.substring(0, MAX_REASON_CHARS) + "...";
    }
}
