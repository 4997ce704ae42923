package io.daphnis.worker;

/**
 * Wraps the reason why a run's handler could not be had. The executor answers by starting the attempt on another host,
 * so this must never be thrown once the handler has been entered.
 */
final class Unavailable extends Exception {
    private static final long serialVersionUID = 1;

    Unavailable(Throwable reason) {
        super(reason);
    }
}
