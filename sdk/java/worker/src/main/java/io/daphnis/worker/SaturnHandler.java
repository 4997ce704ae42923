package io.daphnis.worker;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Presents an AbstractSaturnJavaJob as a handler with hooks. */
final class SaturnHandler {
    private static final int SUCCESS_GROUP = 200;

    private final Object instance;
    private final Class<?> contextClass;
    private final Class<?>[] signature;
    private final Method handleJavaJob;

    /** Each shard's latest attempt, because Saturn gives the hooks the very context object that the job got. */
    private final Map<Integer, Attempt> attempts = new HashMap<>();

    SaturnHandler(Object instance, Class<?> contextClass) throws NoSuchMethodException {
        this.instance = instance;
        this.contextClass = contextClass;
        this.signature = new Class<?>[] {String.class, Integer.class, String.class, contextClass};
        this.handleJavaJob = instance.getClass().getMethod("handleJavaJob", signature);
    }

    Registration registration() {
        return new Registration(this::handle)
                .beforeForceStop(context -> hook(timedOut(context) ? "beforeTimeout" : "beforeForceStop", context))
                .postForceStop(context -> hook(timedOut(context) ? "onTimeout" : "postForceStop", context));
    }

    private String handle(Context context) throws Exception {
        Object result = Reflection.invoke(handleJavaJob, instance, arguments(context));
        if (result == null) {
            throw new Failure("handleJavaJob returned null");
        }
        int code = (Integer) Reflection.call(result, "getReturnCode");
        int group = (Integer) Reflection.call(result, "getErrorGroup");
        String message = (String) Reflection.call(result, "getReturnMsg");
        if (code != 0 || group != SUCCESS_GROUP) {
            String codes = "return code " + code + ", error group " + group;
            message = message == null ? codes : message + " (" + codes + ")";
        }
        // As in Saturn, the group alone decides.
        if (group != SUCCESS_GROUP) {
            throw new Failure(message);
        }
        return message;
    }

    private void hook(String name, Context context) throws Exception {
        Optional<Method> method = Reflection.find(instance.getClass(), name, signature);
        if (method.isPresent()) {
            Reflection.invoke(method.get(), instance, arguments(context));
        }
    }

    private static boolean timedOut(Context context) {
        String cause = context.stopCause().orElse("");
        return cause.equals("timeout") || cause.equals("stalled");
    }

    private Object[] arguments(Context context) throws Exception {
        String shardParam = SaturnParameters.resolve(context.shardParam(), context.param());
        return new Object[] {context.job(), context.shard(), shardParam, saturnContext(context)};
    }

    private synchronized Object saturnContext(Context context) throws Exception {
        Attempt attempt = attempts.get(context.shard());
        if (attempt == null || attempt.fence != context.fence()) {
            attempt = new Attempt(context.fence(), newSaturnContext(context));
            attempts.put(context.shard(), attempt);
        }
        return attempt.saturnContext;
    }

    private Object newSaturnContext(Context context) throws Exception {
        List<Integer> items = new ArrayList<>(Collections.singleton(context.shard()));
        Map<Integer, String> parameters = new HashMap<>();
        parameters.put(context.shard(), context.shardParam());
        Object created = Reflection.construct(contextClass);
        Reflection.call(created, "setJobName", String.class, context.job());
        Reflection.call(created, "setShardingTotalCount", int.class, context.shardCount());
        Reflection.call(created, "setJobParameter", String.class, context.param());
        Reflection.call(created, "setShardingItems", List.class, items);
        Reflection.call(created, "setShardingItemParameters", Map.class, parameters);
        Reflection.call(created, "setCustomContext", Map.class, new HashMap<String, String>());
        return created;
    }

    private static final class Attempt {
        private final long fence;
        private final Object saturnContext;

        Attempt(long fence, Object saturnContext) {
            this.fence = fence;
            this.saturnContext = saturnContext;
        }
    }
}
