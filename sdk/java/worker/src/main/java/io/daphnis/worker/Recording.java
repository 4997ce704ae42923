package io.daphnis.worker;

import com.google.gson.JsonObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Function;
import java.util.stream.Collectors;

/** The executor's side of a {@link TestCall}: it keeps every message. */
final class Recording implements Uplink {
    private final List<JsonObject> messages = new ArrayList<>();
    private volatile String scheduleRefusal;
    private volatile List<UpstreamShard> upstream = new ArrayList<>();

    @Override
    public synchronized void send(JsonObject message) {
        messages.add(message);
        notifyAll();
    }

    @Override
    public void setSchedule(String job, String schedule) throws ScheduleException {
        if (scheduleRefusal != null) {
            throw new ScheduleException(scheduleRefusal);
        }
        send(Messages.setSchedule(0, job, schedule));
    }

    @Override
    public List<UpstreamShard> readUpstream(String path) {
        return upstream;
    }

    void giveUpstream(List<UpstreamShard> shards) {
        upstream = new ArrayList<>(shards);
    }

    void refuseSchedules(String error) {
        scheduleRefusal = error;
    }

    synchronized <T> List<T> all(String type, Function<JsonObject, T> view) {
        return messages.stream()
                .filter(message -> type.equals(Messages.text(message, "type")))
                .map(view)
                .collect(Collectors.toList());
    }

    Optional<Outcome> outcome(long id) {
        return all("done", done -> done).stream()
                .filter(done -> done.get("id").getAsLong() == id)
                .map(done -> new Outcome(done.get("ok").getAsBoolean(), Messages.text(done, "message")))
                .findFirst();
    }

    /** Says whether the condition came true in time. It is checked after each message. */
    synchronized boolean await(BooleanSupplier condition, long millis) throws InterruptedException {
        long start = System.nanoTime();
        while (!condition.getAsBoolean()) {
            long left = millis - TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start);
            if (left <= 0) {
                return false;
            }
            wait(left);
        }
        return true;
    }
}
