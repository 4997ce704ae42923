package io.daphnis.worker;

import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;

/** A resident program whose handlers run attempts. Register them, then call {@link #serve()}. */
public final class Worker {
    private final Map<String, Registration> handlers = Collections.synchronizedMap(new TreeMap<>());

    /** Also wraps System.out and System.err, so create it before a logging library takes hold of them. */
    public Worker() {
        OutputCapture.install();
    }

    /** Registers a handler under the name that jobs give as {@code handler.name}. */
    public Registration handler(String name, Handler handler) {
        Registration registration = new Registration(handler);
        if (handlers.putIfAbsent(name, registration) != null) {
            throw new IllegalArgumentException("a handler named '" + name + "' is already registered");
        }
        return registration;
    }

    /**
     * Serves the executor that started this process, and returns when it asks for a shutdown. If the executor goes
     * away, the process ends at once.
     *
     * @throws IllegalStateException if no executor started this process
     */
    public void serve() {
        Channel.open().serve(catalog());
    }

    Catalog catalog() {
        return (job, name) -> {
            Registration found = handlers.get(name);
            if (found == null) {
                throw new Failure("unknown handler '" + name + "'; this worker has " + handlers.keySet());
            }
            return found;
        };
    }
}
