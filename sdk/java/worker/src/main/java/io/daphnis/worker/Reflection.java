package io.daphnis.worker;

import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Optional;

/** Calls by name into an app, whose classes the worker is not compiled against. Its exceptions come out as thrown. */
final class Reflection {
    private Reflection() {}

    static Class<?> load(ClassLoader loader, String name) throws Failure {
        try {
            return loader.loadClass(name);
        } catch (ClassNotFoundException absent) {
            if (loader.getResource("BOOT-INF/classes/" + name.replace('.', '/') + ".class") != null) {
                throw new Failure(name + " is inside a Spring Boot jar: unzip that, and give the worker the folder");
            }
            throw new Failure("the app has no class " + name);
        } catch (NoClassDefFoundError incomplete) {
            throw new Failure(name + " needs a class that the app lacks: " + incomplete.getMessage());
        }
    }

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
            return construct(type.getConstructor());
        } catch (NoSuchMethodException absent) {
            throw new Failure(type.getName() + " has no public constructor without arguments");
        }
    }

    static Object construct(Constructor<?> constructor, Object... arguments) throws Exception {
        try {
            return constructor.newInstance(arguments);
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
