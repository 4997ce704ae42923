package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;
import com.vip.saturn.job.alarm.AlarmInfo;
import com.vip.saturn.job.exception.SaturnJobException;
import java.util.Collections;
import java.util.Map;

/** Raises an alarm, and then makes the job's parameter its schedule. */
public class CronJob extends NotingJob {
    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        String cron = context.getJobParameter();
        try {
            Map<String, String> fields = Collections.singletonMap("team", "billing");
            raiseAlarm(job, shard, new AlarmInfo("CRITICAL", "cron", "rescheduled", cron, fields));
            updateJobCron(job, cron, null);
            return new SaturnJobReturn("rescheduled");
        } catch (SaturnJobException error) {
            String reason = error.getCause().getCause().getMessage();
            return new SaturnJobReturn(2, "SaturnJobException " + error.getType() + ": " + reason, 500);
        }
    }
}
