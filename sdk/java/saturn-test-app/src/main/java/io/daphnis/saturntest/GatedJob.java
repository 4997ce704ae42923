package io.daphnis.saturntest;

import com.vip.saturn.job.exception.SaturnJobException;

/** Its onEnabled changes the schedule to {@code 0 0 0 1 1 ? 2099}, so it lasts until the executor has answered. */
public class GatedJob extends EchoJob {
    @Override
    public void onEnabled(String job) {
        try {
            updateJobCron(job, "0 0 0 1 1 ? 2099", null);
        } catch (SaturnJobException error) {
            throw new IllegalStateException(error);
        }
        super.onEnabled(job);
    }
}
