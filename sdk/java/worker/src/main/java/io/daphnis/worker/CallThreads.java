package io.daphnis.worker;

import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;

/** A call's own thread, and the others in its thread group: those that the call started. */
final class CallThreads {
    private static final long RESCAN_MILLIS = 20;

    private final Thread owner;
    private final ThreadGroup group;
    private final Set<Thread> interrupted = ConcurrentHashMap.newKeySet();

    CallThreads(Thread owner) {
        this.owner = owner;
        this.group = owner.getThreadGroup();
    }

    /** For a thread that the call created: false if it was created for a pool that others use too. */
    boolean includesCurrentThread() {
        Thread thread = Thread.currentThread();
        ThreadGroup its = thread.getThreadGroup();
        // Virtual threads all share one group, and are not pooled.
        return (group.parentOf(its) && !inCommonPool(thread)) || "VirtualThreads".equals(its.getName());
    }

    void interruptOwner() {
        owner.interrupt();
    }

    /** Interrupts each thread only once, so that it can clean up in peace. Returns one to wait for, or null. */
    Thread interruptStarted() {
        Thread unfinished = null;
        for (Thread thread : members()) {
            if (thread == owner || inCommonPool(thread)) {
                continue;
            }
            if (interrupted.add(thread)) {
                thread.interrupt();
            }
            if (!thread.isDaemon()) {
                unfinished = thread;
            }
        }
        return unfinished;
    }

    /** Waits for all but daemons, and interrupts those that are started meanwhile. */
    void awaitStarted() {
        for (Thread thread = interruptStarted(); thread != null; thread = interruptStarted()) {
            try {
                thread.join(RESCAN_MILLIS);
            } catch (InterruptedException fromTheCancel) {
                // The executor takes done as proof, so nothing ends this wait but the kill.
            }
        }
    }

    private List<Thread> members() {
        for (int room = 16; ; room *= 2) {
            Thread[] threads = new Thread[room];
            int count = group.enumerate(threads);
            if (count < room) {
                return Arrays.asList(threads).subList(0, count);
            }
        }
    }

    /** Its threads join the group of whoever first needs them, but work for everyone. */
    private static boolean inCommonPool(Thread thread) {
        return thread instanceof ForkJoinWorkerThread
                && ((ForkJoinWorkerThread) thread).getPool() == ForkJoinPool.commonPool();
    }
}
