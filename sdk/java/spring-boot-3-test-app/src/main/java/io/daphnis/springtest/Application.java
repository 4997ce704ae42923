package io.daphnis.springtest;

import io.daphnis.spring.DaphnisHandler;
import io.daphnis.spring.NotInDaphnisWorker;
import jakarta.annotation.PreDestroy;
import java.util.concurrent.locks.LockSupport;
import org.springframework.boot.ApplicationRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.web.server.ConfigurableWebServerFactory;
import org.springframework.boot.web.server.WebServerFactoryCustomizer;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Profile;
import org.springframework.scheduling.annotation.EnableScheduling;

/** An ordinary application, whose {@code main} knows nothing of workers. */
@EnableScheduling
@SpringBootApplication
public class Application {
    public static void main(String[] args) {
        SpringApplication.run(Application.class, args);
        System.out.println("main goes on");
    }

    /** A port that is set in code wins over every property. */
    @Bean
    static WebServerFactoryCustomizer<ConfigurableWebServerFactory> anyFreePort() {
        return factory -> factory.setPort(0);
    }

    @Bean
    @NotInDaphnisWorker
    ApplicationRunner greeter() {
        return arguments -> System.out.println("the web service's runner ran");
    }

    @Bean
    @Profile("broken-bean")
    Object vault() {
        // This thread must not keep a failed worker alive.
        new Thread(() -> {
                    while (true) {
                        LockSupport.park();
                    }
                })
                .start();
        throw new IllegalStateException("the vault is sealed");
    }

    @Bean
    @Profile("broken-handler")
    Twin twin() {
        return new Twin();
    }

    @PreDestroy
    void close() {
        System.out.println("the context is closed");
    }

    static class Twin {
        @DaphnisHandler("settle")
        void settle(int shard) {}
    }
}
