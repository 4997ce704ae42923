package io.daphnis.worker;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Optional;

/** Calls by name into a Saturn app, whose classes come from another loader. Its exceptions come out as thrown. */
final class Reflection {
    private Reflection() {}

    static Object call(Object target, String name) throws Exception {
        return invoke(target.getClass().getMethod(name), target);
    }

    static Object call(Object target, String name, Class<?> type, Object argument) throws Exception {
        return invoke(target.getClass().getMethod(name, type), target, argument);
    }

    /** For methods that older versions of the API lack. */
    static Optional<Method> find(Class<?> owner, String name, Class<?>... types) {
        try {
            return Optional.of(owner.getMethod(name, types));
        } catch (NoSuchMethodException absent) {
            return Optional.empty();
        }
    }

    static Object invoke(Method method, Object target, Object... arguments) throws Exception {
        try {
            return method.invoke(target, arguments);
        } catch (InvocationTargetException wrapper) {
            throw unwrap(wrapper);
        }
    }

    static Object construct(Class<?> type) throws Exception {
        try {
            return type.getConstructor().newInstance();
        } catch (NoSuchMethodException absent) {
            throw new Failure(type.getName() + " has no public constructor without arguments");
        } catch (InvocationTargetException wrapper) {
            throw unwrap(wrapper);
        }
    }

    static Exception unwrap(Exception wrapper) {
        Throwable cause = wrapper.getCause();
        if (cause instanceof Error) {
            throw (Error) cause;
        }
        return cause instanceof Exception ? (Exception) cause : wrapper;
    }
}
