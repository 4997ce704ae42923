package io.daphnis.spring;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.type.AnnotatedTypeMetadata;
import org.springframework.scheduling.annotation.ScheduledAnnotationBeanPostProcessor;
import org.springframework.scheduling.concurrent.ExecutorConfigurationSupport;

/** How a worker's context differs from the web service's: it opens no port, and starts no work of its own. */
final class WorkerMode {
    private static final String SCHEDULING = "daphnis.worker.scheduling";
    private static final String LISTENERS = "daphnis.worker.listeners";
    private static final String CANCEL_JDBC = "daphnis.worker.cancel-jdbc";

    private static final List<String> SERVER_SWITCHES =
            List.of("spring.grpc.server.enabled", "spring.cloud.service-registry.auto-registration.enabled");
    private static final List<String> SCHEDULING_SWITCHES =
            List.of("spring.quartz.auto-startup", "spring.batch.job.enabled", "elasticjob.enabled");
    private static final List<String> LISTENER_SWITCHES = List.of(
            "spring.jms.listener.auto-startup",
            "spring.kafka.listener.auto-startup",
            "spring.rabbitmq.listener.simple.auto-startup",
            "spring.rabbitmq.listener.direct.auto-startup");

    private WorkerMode() {}

    static boolean active() {
        return System.getenv("DAPHNIS_WORKER_IN") != null && System.getenv("DAPHNIS_WORKER_OUT") != null;
    }

    static void applyTo(ConfigurableApplicationContext context) {
        ConfigurableEnvironment environment = context.getEnvironment();
        DefaultListableBeanFactory beans = (DefaultListableBeanFactory) context.getBeanFactory();

        Map<String, Object> settings = new HashMap<>(Map.of("server.port", "-1", "management.server.port", "-1"));
        SERVER_SWITCHES.forEach(name -> settings.put(name, "false"));
        if (!environment.getProperty(SCHEDULING, Boolean.class, false)) {
            SCHEDULING_SWITCHES.forEach(name -> settings.put(name, "false"));
            context.addBeanFactoryPostProcessor(unused -> removeScheduling(beans));
        }
        if (!environment.getProperty(LISTENERS, Boolean.class, false)) {
            LISTENER_SWITCHES.forEach(name -> settings.put(name, "false"));
        }
        // They come first, because the application's own settings are meant for the web service.
        environment.getPropertySources().addFirst(new MapPropertySource("daphnisWorker", settings));

        keepWebServerClosed(beans);
        beans.addBeanPostProcessor(new SharedPools());
        if (environment.getProperty(CANCEL_JDBC, Boolean.class, true)) {
            beans.addBeanPostProcessor(new JdbcCancellation());
        }
    }

    private static void removeScheduling(DefaultListableBeanFactory beans) {
        // It is found by type, because its bean's name differs between versions of Spring.
        for (String processor : beans.getBeanNamesForType(ScheduledAnnotationBeanPostProcessor.class, true, false)) {
            beans.removeBeanDefinition(processor);
            LogFactory.getLog(WorkerMode.class)
                    .info("@Scheduled methods do not run in a Daphnis worker. To run them, set " + SCHEDULING
                            + "=true");
        }
    }

    /**
     * The context stays a web context, since many applications have beans that need one, such as a security filter
     * chain. The port setting is not enough, because code can set a port too. So this removes the beans that would
     * start the server, after Spring Boot has registered them and before it uses them.
     */
    private static void keepWebServerClosed(DefaultListableBeanFactory beans) {
        RootBeanDefinition remover = new RootBeanDefinition(SmartInitializingSingleton.class, () -> () -> {
            beans.destroySingleton("webServerStartStop");
            beans.destroySingleton("webServerGracefulShutdown");
        });
        remover.setLazyInit(false);
        beans.registerBeanDefinition("daphnisClosedWebServer", remover);
    }

    /**
     * Spring's pools create their threads on first use. Those would join the thread group of the call that came first,
     * and a stop of that call would wait for them until the worker was killed.
     */
    private static final class SharedPools implements BeanPostProcessor {
        private final ThreadGroup group = Thread.currentThread().getThreadGroup();

        @Override
        public Object postProcessBeforeInitialization(Object bean, String name) {
            if (bean instanceof ExecutorConfigurationSupport pool && pool.getThreadGroup() == null) {
                pool.setThreadGroup(group);
            }
            return bean;
        }
    }

    static final class Absent implements Condition {
        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return !active();
        }
    }
}
