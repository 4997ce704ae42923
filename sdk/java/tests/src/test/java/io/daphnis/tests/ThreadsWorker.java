package io.daphnis.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.daphnis.worker.Context;
import io.daphnis.worker.Worker;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import java.util.logging.Logger;

/** Handlers that print and start threads, for {@link ThreadsIT}. */
public final class ThreadsWorker {
    static final String TEXT = "aé北\uD83D\uDE00\u0001";

    private static final Logger LOGGER = Logger.getLogger("test");
    private static final Semaphore GATE = new Semaphore(0);
    private static final CountDownLatch THOUSAND = new CountDownLatch(1000);
    private static final ExecutorService SHARED_POOL = Executors.newSingleThreadExecutor();

    private static volatile Thread leftBehind;

    private ThreadsWorker() {}

    public static void main(String[] args) {
        LOGGER.info("before the worker exists");
        Worker worker = new Worker();
        worker.handler("print", ThreadsWorker::print);
        worker.handler("long", ThreadsWorker::longTexts);
        worker.handler("flood", ThreadsWorker::flood);
        worker.handler("count", ThreadsWorker::count);
        worker.handler("mix", ThreadsWorker::mix);
        worker.handler("crash", ThreadsWorker::crash);
        worker.handler("family", ThreadsWorker::family);
        worker.handler("leave", ThreadsWorker::leave);
        worker.handler("open", context -> {
            GATE.release();
            return null;
        });
        worker.handler("join", context -> {
            leftBehind.join();
            return null;
        });
        worker.handler("pool", context -> {
            SHARED_POOL.submit(() -> System.out.println("in the shared pool")).get();
            context.log("started");
            context.awaitCancellation();
            return null;
        });
        worker.serve();
        SHARED_POOL.shutdown();
        System.out.println("after serve");
    }

    static String longText() {
        return String.join("", Collections.nCopies(200_000, TEXT));
    }

    private static String print(Context context) throws InterruptedException {
        THOUSAND.countDown();
        THOUSAND.await();
        System.out.print("out ");
        System.out.println(context.shard());
        Thread child = new Thread(() -> System.err.println("err " + context.shard()));
        child.start();
        child.join();
        LOGGER.info("北 " + context.shard());
        return null;
    }

    private static String longTexts(Context context) {
        context.log(longText());
        for (byte value : TEXT.getBytes(UTF_8)) {
            System.out.write(value);
            System.out.flush();
        }
        System.out.print(longText());
        context.alarm(longText(), longText(), longText());
        return longText();
    }

    private static String flood(Context context) {
        byte[] noLineEnd = new byte[1 << 20];
        Arrays.fill(noLineEnd, (byte) 'x');
        for (int mebibyte = 0; mebibyte < 80; mebibyte++) {
            System.out.write(noLineEnd, 0, noLineEnd.length);
        }
        return null;
    }

    private static String count(Context context) throws InterruptedException {
        for (int number = 0; number < 20_000; number++) {
            System.out.println(context.param() + number);
        }
        System.out.print("no line end");
        context.awaitCancellation();
        return null;
    }

    private static String mix(Context context) {
        Runnable[] steps = {
            context::progress,
            () -> context.saveCheckpoint("a"),
            () -> context.setOutput("a"),
            () -> context.alarm("low", "a", "a"),
            () -> {}
        };
        for (Runnable step : steps) {
            for (int line = 0; line < 100; line++) {
                System.out.println("x");
            }
            System.out.print("y");
            step.run();
        }
        return null;
    }

    private static String crash(Context context) throws InterruptedException {
        for (int line = 0; line < 1000; line++) {
            System.out.println("x");
        }
        context.sleep(Duration.ofMillis(100));
        System.out.println("last");
        context.log("words");
        Runtime.getRuntime().halt(3);
        return null;
    }

    /** When interrupted, a child starts a grandchild, which waits for its own interrupt and then for the gate. */
    private static String family(Context context) throws InterruptedException {
        Thread daemon = new Thread(new Semaphore(0)::acquireUninterruptibly);
        daemon.setDaemon(true);
        daemon.start();
        Runnable grandchild = () -> {
            awaitInterrupt();
            System.out.println("grandchild interrupted");
            GATE.acquireUninterruptibly();
            System.out.println("grandchild ends");
        };
        new Thread(() -> {
                    awaitInterrupt();
                    new Thread(grandchild).start();
                })
                .start();
        context.log("started");
        context.sleep(Duration.ofDays(1));
        return null;
    }

    private static String leave(Context context) {
        leftBehind = new Thread(() -> {
            GATE.acquireUninterruptibly();
            System.out.println("left behind, interrupted: " + Thread.interrupted());
        });
        leftBehind.start();
        return null;
    }

    private static void awaitInterrupt() {
        while (!Thread.interrupted()) {
            LockSupport.park();
        }
    }
}
