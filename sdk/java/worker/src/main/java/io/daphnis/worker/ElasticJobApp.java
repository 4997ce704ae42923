package io.daphnis.worker;

import java.lang.reflect.Constructor;
import java.lang.reflect.Modifier;
import java.util.Optional;
import java.util.function.BiFunction;

/** An app with ElasticJob's jobs: its classes, and the factory that may supply their instances. */
final class ElasticJobApp {
    private final ClassLoader loader;
    private final BiFunction<String, Class<?>, ?> factory;

    private ElasticJobApp(ClassLoader loader, BiFunction<String, Class<?>, ?> factory) {
        this.loader = loader;
        this.factory = factory;
    }

    /** The factory's name is null if there is none. */
    @SuppressWarnings("unchecked")
    static ElasticJobApp start(ClassLoader loader, String factoryName) throws Exception {
        // Or ElasticJob's starter for Spring Boot would schedule the same jobs in this process.
        System.getProperties().putIfAbsent("elasticjob.enabled", "false");
        if (factoryName == null) {
            return new ElasticJobApp(loader, (job, type) -> null);
        }
        Class<?> type = Reflection.load(loader, factoryName);
        if (!BiFunction.class.isAssignableFrom(type)) {
            throw new Failure("the factory " + factoryName + " is not a BiFunction<String, Class<?>, Object>");
        }
        return new ElasticJobApp(loader, (BiFunction<String, Class<?>, ?>) Reflection.construct(type));
    }

    void close() throws Exception {
        if (factory instanceof AutoCloseable) {
            ((AutoCloseable) factory).close();
        }
    }

    Class<?> jobClass(String name) throws Failure {
        return Reflection.load(loader, name);
    }

    Object jobInstance(String job, Class<?> type) throws Exception {
        Object supplied = factory.apply(job, type);
        return supplied != null ? supplied : construct(type);
    }

    private static Object construct(Class<?> type) throws Exception {
        // A bare bean would run with unset values and no transactions, and might well succeed.
        Optional<String> need = BeanMarks.firstOn(type);
        if (need.isPresent()) {
            throw needsFactory(type, "relies on a container for " + need.get());
        }
        for (Constructor<?> constructor : type.getDeclaredConstructors()) {
            if (constructor.getParameterCount() == 0
                    && !Modifier.isPrivate(constructor.getModifiers())
                    && !Modifier.isAbstract(type.getModifiers())) {
                // An app creates its jobs itself, so they need not be public.
                constructor.setAccessible(true);
                return Reflection.construct(constructor);
            }
        }
        throw needsFactory(type, "cannot be constructed without arguments");
    }

    private static Failure needsFactory(Class<?> type, String reason) {
        return new Failure(type.getName() + " " + reason + ": have the worker's --factory supply its instance");
    }
}
