package io.daphnis.worker;

/** How a handler or a hook ended. */
public final class Outcome {
    private final boolean ok;
    private final String message;
    private final boolean unavailable;

    Outcome(boolean ok, String message) {
        this(ok, message, false);
    }

    private Outcome(boolean ok, String message, boolean unavailable) {
        this.ok = ok;
        this.message = message;
        this.unavailable = unavailable;
    }

    Outcome asUnavailable() {
        return new Outcome(false, message, true);
    }

    boolean unavailable() {
        return unavailable;
    }

    /** Whether it returned, rather than threw. */
    public boolean ok() {
        return ok;
    }

    /** What it returned, which may be null, or the message of what it threw. */
    public String message() {
        return message;
    }

    @Override
    public String toString() {
        return (ok ? "ok" : "failed") + (message == null ? "" : ": " + message);
    }
}
