package io.daphnis.worker;

/** A change of schedule was refused. The message says why. */
public final class ScheduleException extends Exception {
    private static final long serialVersionUID = 1;

    ScheduleException(String message) {
        super(message);
    }
}
