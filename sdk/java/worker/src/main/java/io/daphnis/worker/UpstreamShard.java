package io.daphnis.worker;

import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** One shard of a run that this run comes {@code after}. A string is empty when there is none. */
public final class UpstreamShard {
    private final String job;
    private final String run;
    private final String param;
    private final int shard;
    private final String shardParam;
    private final String output;

    /** A unit test makes these for {@link TestCall#upstream}. */
    public UpstreamShard(String job, String run, String param, int shard, String shardParam, String output) {
        this.job = Objects.requireNonNull(job, "job");
        this.run = Objects.requireNonNull(run, "run");
        this.param = Objects.requireNonNull(param, "param");
        this.shard = shard;
        this.shardParam = Objects.requireNonNull(shardParam, "shardParam");
        this.output = Objects.requireNonNull(output, "output");
    }

    public String job() {
        return job;
    }

    public String run() {
        return run;
    }

    public String param() {
        return param;
    }

    public int shard() {
        return shard;
    }

    public String shardParam() {
        return shardParam;
    }

    public String output() {
        return output;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof UpstreamShard && values().equals(((UpstreamShard) other).values());
    }

    @Override
    public int hashCode() {
        return values().hashCode();
    }

    @Override
    public String toString() {
        return "UpstreamShard" + values();
    }

    private List<Object> values() {
        return Arrays.asList(job, run, param, shard, shardParam, output);
    }
}
