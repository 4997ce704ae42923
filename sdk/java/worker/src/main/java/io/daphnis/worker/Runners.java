package io.daphnis.worker;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/**
 * The threads that run calls. It is no stock pool, for two reasons. Each thread has a thread group to itself, which is
 * how a call finds the threads that it started. And a stopped run's thread is kept for its post hook, which may have
 * locks or thread-local state to release.
 */
final class Runners {
    private static final long IDLE_SECONDS = 60;

    private final ThreadGroup parentGroup = Thread.currentThread().getThreadGroup();
    private final ClassLoader contextLoader = Thread.currentThread().getContextClassLoader();
    private final Map<Long, Call> running = new ConcurrentHashMap<>();

    // Guarded by this.
    private final Deque<Runner> idle = new ArrayDeque<>();
    private final Map<Long, Runner> keptForPostHook = new HashMap<>();
    private final List<ThreadGroup> spareGroups = new ArrayList<>();
    private long threadsStarted;
    private boolean closed;

    Optional<Call> running(long id) {
        return Optional.ofNullable(running.get(id));
    }

    synchronized void start(Call call) {
        handTo(idle.pollFirst(), call);
    }

    /** Starts a call on the thread of a stopped run, if that is still there. */
    synchronized void startAfter(long run, Call call) {
        Runner kept = keptForPostHook.remove(run);
        handTo(kept != null ? kept : idle.pollFirst(), call);
    }

    /** Lets every thread end as soon as it has no call. */
    synchronized void close() {
        closed = true;
        idle.forEach(Thread::interrupt);
        keptForPostHook.values().forEach(Thread::interrupt);
    }

    private void handTo(Runner runner, Call call) {
        running.put(call.id(), call);
        if (runner == null) {
            runner = new Runner(emptyGroup(), "daphnis-call-" + ++threadsStarted);
            runner.start();
        }
        runner.inbox.add(call);
    }

    /** Groups are reused because, before Java 19, one that is not destroyed is never collected. */
    private ThreadGroup emptyGroup() {
        for (int index = spareGroups.size() - 1; index >= 0; index--) {
            if (spareGroups.get(index).activeCount() == 0) {
                return spareGroups.remove(index);
            }
        }
        return new ThreadGroup(parentGroup, "daphnis-call");
    }

    /** Makes the runner available, and says whether it has a future. */
    private synchronized boolean release(Runner runner, Call call, boolean threadsLeft) {
        running.remove(call.id());
        if (!closed && call.expectsPostHook()) {
            keptForPostHook.put(call.id(), runner);
            return true;
        }
        // The next call must not inherit threads that this one left behind.
        if (!closed && !threadsLeft) {
            idle.addFirst(runner);
            return true;
        }
        spareGroups.add(runner.getThreadGroup());
        return false;
    }

    /** Fails if the runner has just been given a call. */
    private synchronized boolean retire(Runner runner, boolean timedOut) {
        boolean retired = (timedOut || closed)
                && (idle.remove(runner) || keptForPostHook.values().remove(runner));
        if (retired) {
            spareGroups.add(runner.getThreadGroup());
        }
        return retired;
    }

    private final class Runner extends Thread {
        private final BlockingQueue<Call> inbox = new LinkedBlockingQueue<>();

        Runner(ThreadGroup group, String name) {
            super(group, name);
            // The threads that a handler starts inherit this, and a stop waits only for those that are not daemons.
            setDaemon(false);
        }

        @Override
        public void run() {
            boolean threadsLeft = false;
            for (Call call = next(); call != null; call = next()) {
                setContextClassLoader(contextLoader);
                Outcome outcome = call.execute();
                threadsLeft = (threadsLeft || call.createdThreads())
                        && getThreadGroup().activeCount() > 1;
                // Before done, because the post hook may follow that at once.
                boolean reusable = release(this, call, threadsLeft);
                call.sendDone(outcome);
                if (!reusable) {
                    return;
                }
            }
        }

        private Call next() {
            while (true) {
                try {
                    Call call = inbox.poll(IDLE_SECONDS, TimeUnit.SECONDS);
                    if (call != null || retire(this, true)) {
                        return call;
                    }
                } catch (InterruptedException closedOrStray) {
                    if (retire(this, false)) {
                        return null;
                    }
                }
            }
        }
    }
}
