package io.daphnis.worker;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;

/** The life of one job's instance: its creation, onEnabled and onDisabled, all on the job's callback thread. */
final class SaturnJob {
    private final String name;
    private final String className;
    private final SaturnApp app;
    private final SaturnApi api;
    private final ExecutorService callbackThread;

    // Only the callback thread touches these two. Each is null until it is known.
    private Object instance;
    private Boolean enabled;

    private volatile Registration ready;

    SaturnJob(String name, String className, SaturnApp app, SaturnApi api, ExecutorService callbackThread) {
        this.name = name;
        this.className = className;
        this.app = app;
        this.api = api;
        this.callbackThread = callbackThread;
    }

    void setEnabled(boolean nowEnabled) {
        callbackThread.execute(() -> {
            enabled = nowEnabled;
            try {
                if (instance == null) {
                    create();
                } else {
                    announceState();
                }
            } catch (Throwable error) {
                // The next call tries again, and fails with the cause in its own log.
                System.err.println("daphnis worker: cannot load the job " + name + ": " + error);
            }
        });
    }

    /** The first call queues behind the callbacks that came before it. Later ones do not wait. */
    Registration awaitReady() throws Exception {
        if (ready == null) {
            try {
                callbackThread.submit(this::prepare).get();
            } catch (ExecutionException wrapper) {
                throw Reflection.unwrap(wrapper);
            }
        }
        return ready;
    }

    private Void prepare() throws Exception {
        if (instance == null) {
            create();
        }
        if (ready == null) {
            ready = new SaturnHandler(instance, app.contextClass()).registration();
        }
        return null;
    }

    private void create() throws Exception {
        Object created = app.jobInstance(className);
        Reflection.call(created, "setSaturnApi", Object.class, api);
        instance = created;
        callBack("getJobVersion");
        if (enabled != null) {
            announceState();
        }
    }

    private void announceState() {
        callBack(enabled ? "onEnabled" : "onDisabled", name);
    }

    /** As in Saturn, an error here is logged and changes nothing. */
    private void callBack(String method, Object... arguments) {
        Class<?>[] types = Arrays.stream(arguments).map(Object::getClass).toArray(Class<?>[]::new);
        try {
            Optional<Method> found = Reflection.find(instance.getClass(), method, types);
            if (found.isPresent()) {
                Reflection.invoke(found.get(), instance, arguments);
            }
        } catch (Throwable error) {
            System.err.println("daphnis worker: " + method + " of the job " + name + " failed");
            error.printStackTrace();
        }
    }
}
