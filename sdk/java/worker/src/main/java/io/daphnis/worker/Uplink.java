package io.daphnis.worker;

import com.google.gson.JsonObject;
import java.util.List;

/** The way to the executor, or to a unit test that stands in for it. */
interface Uplink {
    /** Blocks while the executor is behind. An interrupt neither ends the wait nor is lost. */
    void send(JsonObject message);

    /** Like {@link #send}, for text that is no longer than {@link Messages#pieceEnd} allows. */
    default void log(long id, String text) {
        send(Messages.log(id, text));
    }

    /** Returns when a crash of this process can no longer lose what was sent before. */
    default void awaitWritten() {}

    void setSchedule(String job, String schedule) throws ScheduleException, InterruptedException;

    /** Reads the results that the {@code upstream} of a context names. */
    List<UpstreamShard> readUpstream(String path);
}
