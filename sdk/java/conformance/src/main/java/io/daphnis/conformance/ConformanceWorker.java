package io.daphnis.conformance;

import io.daphnis.worker.Context;
import io.daphnis.worker.Worker;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The handlers that the cross-language suite expects of every SDK. */
public final class ConformanceWorker {
    private ConformanceWorker() {}

    public static void main(String[] args) {
        Worker worker = new Worker();
        worker.handler("noop", context -> null);
        worker.handler("echo", ConformanceWorker::echo);
        worker.handler("fail", context -> {
            throw new IllegalStateException("boom");
        });
        worker.handler("resume", ConformanceWorker::resume);
        worker.handler("reschedule", ConformanceWorker::reschedule);
        worker.handler("chain", ConformanceWorker::chain);
        worker.handler("list", ConformanceWorker::list);
        worker.handler("behave", Behave::handle).beforeForceStop(Behave::before).postForceStop(Behave::post);
        worker.serve();
    }

    private static String echo(Context context) throws InterruptedException {
        context.log("first from " + context.shard());
        context.sleep(Duration.ofMillis(200));
        context.log("second from " + context.shard());
        return String.join(
                "|",
                context.namespace(),
                context.job(),
                context.run(),
                context.stage(),
                context.executor(),
                String.valueOf(context.shard()),
                String.valueOf(context.shardCount()),
                context.shardParam(),
                context.param(),
                context.scheduledAt().toString(),
                String.valueOf(context.attempt()),
                String.valueOf(context.fence()));
    }

    private static String resume(Context context) {
        if (context.attempt() == 1) {
            context.saveCheckpoint(new byte[] {(byte) 0xff, 0x00, 0x61});
            throw new IllegalStateException("the first attempt fails");
        }
        StringBuilder hex = new StringBuilder();
        for (byte value : context.checkpoint().orElse(new byte[0])) {
            hex.append(String.format("%02x", value));
        }
        return hex.toString();
    }

    private static String chain(Context context) {
        LocalDate date = context.scheduledDate();
        String previous = context.previousScheduledAt().map(Instant::toString).orElse("");
        String entries = context.upstream().stream()
                .map(up -> up.job() + ":" + up.shard() + ":" + up.shardParam() + ":" + up.param() + ":" + up.output())
                .collect(Collectors.joining(","));
        context.setOutput(date + "|" + previous + "|" + entries);
        return null;
    }

    private static String list(Context context) {
        if (context.param().matches("[0-9]+")) {
            int count = Integer.parseInt(context.param());
            context.addShards(IntStream.range(0, count).mapToObj(number -> "key-" + number)::iterator);
        } else {
            context.addShards(context.param().split(","));
        }
        return null;
    }

    private static String reschedule(Context context) throws Exception {
        context.alarm("critical", "rescheduled", context.param());
        context.setSchedule(context.job(), context.param());
        return null;
    }
}
