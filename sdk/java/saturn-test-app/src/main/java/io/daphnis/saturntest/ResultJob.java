package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** Ends as its shard's parameter says: {@code null}, {@code throw}, {@code source} or {@code CODE/GROUP}. */
public class ResultJob extends NotingJob {
    @Override
    protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
        switch (param) {
            case "null":
                return null;
            case "throw":
                throw new IllegalStateException("boom");
            case "source":
                return new SaturnJobReturn(SaturnJobReturn.class
                        .getResource("SaturnJobReturn.class")
                        .toString());
            default:
                String[] codes = param.split("/");
                return new SaturnJobReturn(Integer.parseInt(codes[0]), "result", Integer.parseInt(codes[1]));
        }
    }
}
