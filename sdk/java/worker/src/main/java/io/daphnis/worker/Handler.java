package io.daphnis.worker;

/** The code of a job. It is called once per attempt, on several threads at once. */
@FunctionalInterface
public interface Handler {
    /** Returns the attempt's result message, or null for none. An exception fails the attempt. */
    String handle(Context context) throws Exception;
}
