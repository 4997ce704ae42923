package io.daphnis.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a bean's method a handler. The method takes a {@link io.daphnis.worker.Context} or nothing. It returns the
 * attempt's result message as a {@code String}, or is {@code void}. It is called through the bean's proxy, and on
 * several threads at once.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface DaphnisHandler {
    /** The name that jobs give as {@code handler.name}. */
    String value();
}
