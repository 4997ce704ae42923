package io.daphnis.spring;

import io.daphnis.worker.Context;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Optional;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.ReflectionUtils;

/** A handler or a hook: an annotated method, and the bean or proxy to call it on. */
final class BeanMethod {
    private final Class<?> mark;
    private final String name;
    private final String beanName;
    private final Object bean;
    private final Method declared;

    /** It is null if the bean's proxy does not offer the method. */
    private final Method invocable;

    BeanMethod(Class<?> mark, String name, String beanName, Object bean, Method declared) {
        this.mark = mark;
        this.name = name;
        this.beanName = beanName;
        this.bean = bean;
        this.declared = declared;
        this.invocable = invocable(bean, declared);
    }

    /** Why the method cannot be used, as the end of a sentence about it. */
    Optional<String> problem() {
        Class<?>[] parameters = declared.getParameterTypes();
        Class<?> result = declared.getReturnType();
        int modifiers = declared.getModifiers();
        boolean handler = mark == DaphnisHandler.class;
        if (name.isBlank()) {
            return Optional.of("needs a name");
        }
        if (parameters.length > 1 || (parameters.length == 1 && parameters[0] != Context.class)) {
            return Optional.of("must take one io.daphnis.worker.Context, or nothing");
        }
        if (result != void.class && !(handler && result == String.class)) {
            return Optional.of(handler ? "must return String or void" : "must return void");
        }
        if (Modifier.isStatic(modifiers) || Modifier.isPrivate(modifiers)) {
            return Optional.of("must not be static or private");
        }
        if (Modifier.isFinal(modifiers) && AopUtils.isCglibProxy(bean)) {
            return Optional.of("must not be final, because the bean has a proxy");
        }
        if (AnnotatedElementUtils.hasAnnotation(declared, Async.class)
                || AnnotatedElementUtils.hasAnnotation(AopUtils.getTargetClass(bean), Async.class)) {
            return Optional.of("must not be @Async, because it would succeed before its work is done");
        }
        if (invocable == null) {
            return Optional.of("must be declared in an interface of the bean, because the bean has an interface proxy");
        }
        return Optional.empty();
    }

    String call(Context context) throws Exception {
        Object[] arguments = invocable.getParameterCount() == 0 ? new Object[0] : new Object[] {context};
        try {
            return (String) invocable.invoke(bean, arguments);
        } catch (InvocationTargetException wrapper) {
            ReflectionUtils.rethrowException(wrapper.getCause());
            throw wrapper;
        }
    }

    String place() {
        return declared.getDeclaringClass().getSimpleName() + "." + declared.getName() + " of bean '" + beanName + "'";
    }

    @Override
    public String toString() {
        return "@" + mark.getSimpleName() + "(\"" + name + "\") on " + place();
    }

    private static Method invocable(Object bean, Method declared) {
        try {
            Method method = AopUtils.selectInvocableMethod(declared, bean.getClass());
            ReflectionUtils.makeAccessible(method);
            return method;
        } catch (IllegalStateException hiddenByTheProxy) {
            return null;
        }
    }
}
