package io.daphnis.bench;

import com.github.kagkarlsson.scheduler.task.ExecutionComplete;
import com.github.kagkarlsson.scheduler.task.schedule.Schedule;
import java.time.Instant;

/** A schedule that is due at every multiple of its seconds since 1970, without the cost of working out a cron. */
record AlignedSchedule(int seconds) implements Schedule {
    Instant nextAfter(Instant time) {
        return Instant.ofEpochSecond((time.getEpochSecond() / seconds + 1) * seconds);
    }

    /** Counts from the end of the run, as the library's cron schedule does, so a late unit skips what it missed. */
    @Override
    public Instant getNextExecutionTime(ExecutionComplete run) {
        Instant due = run.getExecution().executionTime;
        Instant done = run.getTimeDone();
        // A clock that steps back must not make the same time due again.
        return nextAfter(done.isAfter(due) ? done : due);
    }

    @Override
    public boolean isDeterministic() {
        return true;
    }
}
