package io.daphnis.worker;

import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.Method;
import java.net.URL;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.Properties;

/** A Saturn app: its classes, and the SaturnApplication that saturn.properties may name. */
final class SaturnApp {
    static final URL BUNDLED_API = SaturnApp.class.getResource("/META-INF/saturn-job-api/");

    private static final String API = "com.vip.saturn.job.";

    private final ClassLoader loader;

    /** Null if the app names none. */
    private final Object application;

    private SaturnApp(ClassLoader loader, Object application) {
        this.loader = loader;
        this.application = application;
    }

    static SaturnApp start(ClassLoader loader) throws Exception {
        String name = applicationClassName(loader);
        if (name.isEmpty()) {
            return new SaturnApp(loader, null);
        }
        Class<?> type = Reflection.load(loader, name);
        if (!Reflection.load(loader, API + "application.SaturnApplication").isAssignableFrom(type)) {
            throw new Failure("app.class in saturn.properties is " + name + ", which is not a SaturnApplication");
        }
        Object application = Reflection.construct(type);
        Reflection.call(application, "init");
        return new SaturnApp(loader, application);
    }

    void destroy() throws Exception {
        if (application != null) {
            Reflection.call(application, "destroy");
        }
    }

    Class<?> contextClass() throws Failure {
        return Reflection.load(loader, API + "SaturnJobExecutionContext");
    }

    /** Looks in Saturn's order: the application, a static getObject, the constructor. */
    Object jobInstance(String className) throws Exception {
        Class<?> type = Reflection.load(loader, className);
        if (Arrays.stream(type.getMethods())
                .noneMatch(method -> method.getName().equals("handleJavaJob"))) {
            throw new Failure(className + " is not a Saturn Java job: it has no handleJavaJob");
        }
        Object instance = fromApplication(type);
        Optional<Method> getObject = Reflection.find(type, "getObject");
        if (instance == null && getObject.isPresent()) {
            instance = Reflection.invoke(getObject.get(), null);
        }
        return instance != null ? instance : Reflection.construct(type);
    }

    private Object fromApplication(Class<?> type) throws Failure {
        if (!Reflection.load(loader, API + "application.AbstractSaturnApplication")
                .isInstance(application)) {
            return null;
        }
        try {
            return Reflection.call(application, "getJobInstance", Class.class, type);
        } catch (Exception | LinkageError error) {
            // Usual for a job that is not a bean.
            System.err.println("daphnis worker: the application has no " + type.getName() + ": " + error);
            return null;
        }
    }

    private static String applicationClassName(ClassLoader loader) throws IOException, Failure {
        List<URL> files = Collections.list(loader.getResources("saturn.properties"));
        if (files.size() > 1) {
            throw new Failure("the app has more than one saturn.properties: " + files);
        }
        Properties properties = new Properties();
        for (URL file : files) {
            try (InputStream in = file.openStream()) {
                properties.load(in);
            }
        }
        return properties.getProperty("app.class", "").trim();
    }
}
