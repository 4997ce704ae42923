package io.daphnis.worker;

import java.util.List;

/** Presents a SimpleJob or a DataflowJob as a handler. */
final class ElasticJobHandler implements Handler {
    private static final String STREAMING = "ELASTICJOB_STREAMING_PROCESS";

    private final ElasticJobApi api;
    private final Object instance;
    private final boolean streaming;

    ElasticJobHandler(ElasticJobApi api, Object instance, boolean streaming) throws Failure {
        api.check(instance);
        this.api = api;
        this.instance = instance;
        this.streaming = streaming;
    }

    /** A typo must not pass for false, which would leave data behind in runs that succeed. */
    static boolean streamingFromEnvironment() throws Failure {
        String value = System.getenv().getOrDefault(STREAMING, "").trim();
        if (!value.matches("(?i)true|false|")) {
            throw new Failure(STREAMING + " is '" + value + "', and must be true or false");
        }
        return Boolean.parseBoolean(value);
    }

    @Override
    public String handle(Context context) throws Exception {
        Object shardingContext = api.shardingContext(context);
        endIfCancelled(context);
        if (!api.isSimple()) {
            return "items processed: " + flow(context, shardingContext);
        }
        api.call(instance, "execute", shardingContext);
        return null;
    }

    private long flow(Context context, Object shardingContext) throws Exception {
        long processed = 0;
        do {
            List<?> batch = (List<?>) api.call(instance, "fetchData", shardingContext);
            if (batch == null || batch.isEmpty()) {
                break;
            }
            if (context.cancelled()) {
                context.log("stopped before processData; items fetched and not processed: " + batch.size());
                throw new InterruptedException();
            }
            // Counted first, since the job may empty the list.
            processed += batch.size();
            api.call(instance, "processData", shardingContext, batch);
            endIfCancelled(context);
            context.progress();
        } while (streaming);
        return processed;
    }

    /** ElasticJob's methods cannot throw InterruptedException, so jobs often swallow the interrupt. */
    private static void endIfCancelled(Context context) throws InterruptedException {
        if (context.cancelled()) {
            throw new InterruptedException();
        }
    }
}
