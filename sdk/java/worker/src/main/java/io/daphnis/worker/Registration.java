package io.daphnis.worker;

import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;

/** A registered handler, to which hooks can be added. */
public final class Registration {
    static final String BEFORE_FORCE_STOP = "before_force_stop";
    static final String POST_FORCE_STOP = "post_force_stop";

    private final Handler handler;
    private final Map<String, Hook> hooks = new ConcurrentHashMap<>();

    Registration(Handler handler) {
        this.handler = Objects.requireNonNull(handler, "handler");
    }

    /** Runs on another thread, while the handler still runs and before it is cancelled. */
    public Registration beforeForceStop(Hook hook) {
        hooks.put(BEFORE_FORCE_STOP, hook);
        return this;
    }

    /** Runs once the handler has ended: on its thread, or in a fresh worker if this one had to be killed. */
    public Registration postForceStop(Hook hook) {
        hooks.put(POST_FORCE_STOP, hook);
        return this;
    }

    String handle(Context context) throws Exception {
        return handler.handle(context);
    }

    void runHook(String name, Context context) throws Exception {
        hooks.getOrDefault(name, unused -> {}).run(context);
    }
}
