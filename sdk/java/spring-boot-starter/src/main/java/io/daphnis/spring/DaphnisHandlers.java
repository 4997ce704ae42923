package io.daphnis.spring;

import io.daphnis.worker.Registration;
import io.daphnis.worker.Worker;
import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.util.ClassUtils;

/** Finds the handlers and hooks among a context's beans. */
public final class DaphnisHandlers {
    private final ConfigurableListableBeanFactory beans;
    private final List<String> problems = new ArrayList<>();

    private DaphnisHandlers(ConfigurableApplicationContext context) {
        this.beans = context.getBeanFactory();
    }

    /**
     * A worker with the context's handlers, for a {@link io.daphnis.worker.TestCall} in a test.
     *
     * @throws IllegalStateException if there is no handler, or if a handler or a hook cannot be used
     */
    public static Worker worker(ConfigurableApplicationContext context) {
        Worker worker = new Worker();
        register(context, worker);
        return worker;
    }

    static void register(ConfigurableApplicationContext context, Worker worker) {
        new DaphnisHandlers(context).registerWith(worker);
    }

    private void registerWith(Worker worker) {
        Map<String, BeanMethod> handlers = find(DaphnisHandler.class, DaphnisHandler::value);
        Map<String, BeanMethod> before = find(DaphnisBeforeForceStop.class, DaphnisBeforeForceStop::value);
        Map<String, BeanMethod> post = find(DaphnisPostForceStop.class, DaphnisPostForceStop::value);
        for (Map<String, BeanMethod> hooks : List.of(before, post)) {
            hooks.forEach((name, hook) -> {
                if (!handlers.containsKey(name)) {
                    problems.add(hook + " names no handler; the handlers are " + handlers.keySet());
                }
            });
        }
        if (handlers.isEmpty()) {
            problems.add("no bean has a method with @DaphnisHandler; check that its class is a Spring bean");
        }
        if (!problems.isEmpty()) {
            throw new Unusable(String.join("\n", problems));
        }
        handlers.forEach((name, handler) -> {
            Registration registration =
                    worker.handler(name, context -> JdbcCancellation.during(context, handler::call));
            if (before.containsKey(name)) {
                registration.beforeForceStop(before.get(name)::call);
            }
            if (post.containsKey(name)) {
                registration.postForceStop(post.get(name)::call);
            }
        });
    }

    private <A extends Annotation> Map<String, BeanMethod> find(Class<A> mark, Function<A, String> nameOf) {
        Map<String, BeanMethod> found = new TreeMap<>();
        for (String bean : beans.getBeanNamesForType(Object.class)) {
            marked(bean, mark).forEach((method, annotation) -> {
                String name = nameOf.apply(annotation);
                // This creates a lazy bean now, so that one that cannot be created fails the worker's start.
                BeanMethod target = new BeanMethod(mark, name, bean, beans.getBean(bean), method);
                target.problem().ifPresent(problem -> problems.add(target + " " + problem));
                BeanMethod earlier = found.putIfAbsent(name, target);
                if (earlier != null) {
                    problems.add(target + " has the same name as " + earlier.place());
                }
            });
        }
        return found;
    }

    private <A extends Annotation> Map<Method, A> marked(String bean, Class<A> mark) {
        // A scoped bean is listed twice, and its proxy is the one to call.
        Class<?> type = ScopedProxyUtils.isScopedTarget(bean) ? null : targetClass(bean);
        if (type == null) {
            return Map.of();
        }
        try {
            return MethodIntrospector.selectMethods(type, (MethodIntrospector.MetadataLookup<A>)
                    method -> AnnotatedElementUtils.findMergedAnnotation(method, mark));
        } catch (IllegalStateException | LinkageError unreadable) {
            // Libraries have beans whose methods name optional classes. Spring skips them for its own annotations too.
            return Map.of();
        }
    }

    private Class<?> targetClass(String bean) {
        Class<?> type = AutoProxyUtils.determineTargetClass(beans, bean);
        if (type != null && Proxy.isProxyClass(type) && beans.containsSingleton(bean)) {
            type = AopUtils.getTargetClass(beans.getBean(bean));
        }
        return type == null ? null : ClassUtils.getUserClass(type);
    }

    /** Its message is complete, so a worker prints it with no more words. */
    static final class Unusable extends IllegalStateException {
        private static final long serialVersionUID = 1;

        Unusable(String message) {
            super(message);
        }
    }
}
