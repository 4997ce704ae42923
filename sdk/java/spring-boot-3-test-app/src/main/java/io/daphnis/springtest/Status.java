package io.daphnis.springtest;

import io.daphnis.spring.DaphnisHandler;
import jakarta.servlet.ServletContext;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.config.ScheduledTaskHolder;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Says what the process does by itself, in the same words as a web service and as a worker. */
@RestController
class Status {
    private static final String LISTENING = "0A";

    private final ObjectProvider<ScheduledTaskHolder> schedulers;

    /** It asks for the servlet context, as beans do that cannot start without a web context. */
    Status(ObjectProvider<ScheduledTaskHolder> schedulers, ServletContext unused) {
        this.schedulers = schedulers;
    }

    @Scheduled(fixedDelay = 3_600_000)
    void tick() {
        System.out.println("the scheduled task ran");
    }

    @GetMapping("/status")
    @DaphnisHandler("status")
    String status() throws IOException {
        int tasks = schedulers.stream()
                .mapToInt(holder -> holder.getScheduledTasks().size())
                .sum();
        return "ports=" + listeningPorts() + " tasks=" + tasks;
    }

    private static long listeningPorts() throws IOException {
        Set<String> own = new HashSet<>();
        try (Stream<Path> descriptors = Files.list(Path.of("/proc/self/fd"))) {
            for (Path descriptor : descriptors.toList()) {
                try {
                    own.add(Files.readSymbolicLink(descriptor).toString());
                } catch (IOException closedMeanwhile) {
                    // A listening socket stays open, so this was none.
                }
            }
        }
        long ports = 0;
        for (Path table : List.of(Path.of("/proc/self/net/tcp"), Path.of("/proc/self/net/tcp6"))) {
            if (Files.exists(table)) {
                ports += Files.readAllLines(table).stream()
                        .map(line -> line.trim().split(" +"))
                        .filter(row -> row[3].equals(LISTENING) && own.contains("socket:[" + row[9] + "]"))
                        .map(row -> row[9])
                        .distinct()
                        .count();
            }
        }
        return ports;
    }
}
