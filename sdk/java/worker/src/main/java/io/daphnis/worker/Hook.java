package io.daphnis.worker;

/** Code that runs around the forced stop of an attempt. */
@FunctionalInterface
public interface Hook {
    void run(Context context) throws Exception;
}
