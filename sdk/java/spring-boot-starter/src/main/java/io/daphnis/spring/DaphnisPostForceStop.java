package io.daphnis.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Runs a bean's method once a stopped handler has ended: on its thread, or in a fresh worker if this one had to be
 * killed. The method is {@code void}, and takes a {@link io.daphnis.worker.Context} or nothing.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface DaphnisPostForceStop {
    /** The name of the handler. */
    String value();
}
