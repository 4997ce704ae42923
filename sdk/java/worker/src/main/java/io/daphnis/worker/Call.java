package io.daphnis.worker;

import com.google.gson.JsonObject;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.CountDownLatch;

/** One run of a handler or a hook, from the executor's message to its {@code done}. */
final class Call {
    private static final Outcome CANCELLED = new Outcome(false, "cancelled");

    private static final ThreadLocal<Call> INHERITED = new InheritableThreadLocal<Call>() {
        @Override
        protected Call childValue(Call call) {
            if (call != null) {
                call.createdThreads = true;
            }
            return call;
        }
    };

    private final long id;
    private final JsonObject fields;
    private final Handler body;
    private final Uplink uplink;
    private final CallLog log;
    private final CountDownLatch cancellation = new CountDownLatch(1);

    private volatile CallThreads threads;
    private volatile boolean createdThreads;
    private volatile boolean expectsPostHook;

    /** Set under this call's lock, so that no interrupt can reach the thread's next call. */
    private volatile boolean over;

    Call(long id, JsonObject fields, Handler body, Uplink uplink) {
        this.id = id;
        this.fields = fields;
        this.body = body;
        this.uplink = uplink;
        this.log = new CallLog(id, uplink);
    }

    /** The unfinished call that the current thread belongs to, or null. */
    static Call current() {
        Call call = INHERITED.get();
        return call != null && !call.over && call.threads.includesCurrentThread() ? call : null;
    }

    long id() {
        return id;
    }

    CallLog log() {
        return log;
    }

    Uplink uplink() {
        return uplink;
    }

    CountDownLatch cancellation() {
        return cancellation;
    }

    boolean cancelled() {
        return cancellation.getCount() == 0;
    }

    boolean over() {
        return over;
    }

    boolean createdThreads() {
        return createdThreads;
    }

    boolean expectsPostHook() {
        return expectsPostHook;
    }

    void expectPostHook() {
        expectsPostHook = true;
    }

    synchronized void cancel() {
        if (over || cancelled()) {
            return;
        }
        expectPostHook();
        cancellation.countDown();
        if (threads != null) {
            threads.interruptOwner();
            if (createdThreads) {
                threads.interruptStarted();
            }
        }
    }

    /** Runs the body on this thread. If the call is cancelled, it returns only when the call's threads have ended. */
    Outcome execute() {
        INHERITED.set(this);
        Outcome outcome = begin() ? runBody() : CANCELLED;
        if (!endUnlessCancelled()) {
            if (createdThreads) {
                threads.awaitStarted();
            }
            over = true;
        }
        log.close();
        INHERITED.remove();
        return outcome;
    }

    void sendDone(Outcome outcome) {
        uplink.send(Messages.done(id, outcome, cancelled()));
    }

    private synchronized boolean begin() {
        // An interrupt from before now was not meant for this call.
        Thread.interrupted();
        threads = new CallThreads(Thread.currentThread());
        return !cancelled();
    }

    private synchronized boolean endUnlessCancelled() {
        over = !cancelled();
        return over;
    }

    private Outcome runBody() {
        try {
            return new Outcome(true, body.handle(new Context(this, fields)));
        } catch (Unavailable unavailable) {
            return failed(unavailable.getCause()).asUnavailable();
        } catch (Throwable error) {
            return failed(error);
        }
    }

    private Outcome failed(Throwable error) {
        if (error instanceof Failure) {
            return new Outcome(false, error.getMessage());
        }
        if (error instanceof InterruptedException && cancelled()) {
            return CANCELLED;
        }
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        log.append(trace.toString());
        return new Outcome(false, describe(error));
    }

    /** Wrappers such as Saturn's own exception have no message, so this takes the first one among the causes. */
    static String describe(Throwable error) {
        Set<Throwable> seen = new HashSet<>();
        for (Throwable cause = error; cause != null && seen.add(cause); cause = cause.getCause()) {
            if (cause.getMessage() != null) {
                // The message of such an error is only the name of a class or a method.
                return cause instanceof LinkageError ? cause.toString() : cause.getMessage();
            }
        }
        return error.toString();
    }
}
