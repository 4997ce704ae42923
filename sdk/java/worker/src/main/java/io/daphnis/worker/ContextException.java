package io.daphnis.worker;

/** The context cannot give a value, because the executor is too old or the upstream results are not known. */
public final class ContextException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    ContextException(String message, Throwable cause) {
        super(message, cause);
    }
}
