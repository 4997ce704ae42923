package io.daphnis.worker;

import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;

/**
 * What a Saturn job is given through setSaturnApi. It is public only because BaseSaturnJob calls it by reflection, and
 * turns whatever it throws into a SaturnJobException.
 */
public final class SaturnApi {
    private final Uplink uplink;

    SaturnApi(Uplink uplink) {
        this.uplink = uplink;
    }

    public void updateJobCron(String job, String cron, Map<String, String> customContext)
            throws ScheduleException, InterruptedException {
        try {
            uplink.setSchedule(job, cron);
        } catch (InterruptedException interrupt) {
            // The job sees only a SaturnJobException, and must still learn that it is being stopped.
            Thread.currentThread().interrupt();
            throw interrupt;
        }
        if (customContext != null && !customContext.isEmpty()) {
            System.err.println("daphnis worker: updateJobCron changed the schedule of " + job
                    + ", but a custom context is not stored: " + customContext.keySet());
        }
    }

    public void raiseAlarm(Map<String, Object> alarm) {
        StringJoiner text = new StringJoiner("\n");
        if (alarm.get("message") != null) {
            text.add(alarm.get("message").toString());
        }
        for (String key : Arrays.asList("name", "jobName", "shardItem")) {
            if (alarm.get(key) != null) {
                text.add(key + ": " + alarm.get(key));
            }
        }
        if (alarm.get("additionalInfo") != null) {
            ((Map<?, ?>) alarm.get("additionalInfo")).forEach((key, value) -> text.add(key + ": " + value));
        }
        String level = Objects.toString(alarm.get("level"), "warning").toLowerCase(Locale.ROOT);
        String title = Objects.toString(alarm.get("title"), "");
        Call call = Call.current();
        uplink.send(Messages.alarm(call == null ? null : call.id(), level, title, text.toString()));
    }
}
