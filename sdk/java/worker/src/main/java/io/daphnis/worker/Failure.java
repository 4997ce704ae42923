package io.daphnis.worker;

/** A failure that its message explains in full, so no trace is logged. */
final class Failure extends Exception {
    private static final long serialVersionUID = 1;

    Failure(String message) {
        super(message);
    }
}
