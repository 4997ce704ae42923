package io.daphnis.elasticjobtest;

import java.util.Collections;
import java.util.List;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.dataflow.job.DataflowJob;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;

/** These jobs cannot be created, except for Midway and Flow, which fail once they run. */
public final class Broken {
    private Broken() {}

    /** The tests take this class out of the app. */
    public static class Library {
        static void use() {}
    }

    /** Loads the class that the job's parameter names, and then uses the library. */
    public static class Midway implements SimpleJob {
        @Override
        public void execute(ShardingContext context) {
            Ledger.note("execute");
            if (!context.getJobParameter().isEmpty()) {
                load(context.getJobParameter());
            }
            Library.use();
        }
    }

    /** Uses the library in fetchData if the job's parameter is {@code fetch}, and otherwise in processData. */
    public static class Flow implements DataflowJob<Integer> {
        @Override
        public List<Integer> fetchData(ShardingContext context) {
            Ledger.note("fetch");
            if (context.getJobParameter().equals("fetch")) {
                Library.use();
            }
            return Collections.singletonList(1);
        }

        @Override
        public void processData(ShardingContext context, List<Integer> data) {
            Ledger.note("process");
            Library.use();
        }
    }

    public static class Signature extends Midway {
        public Signature() {}

        public Signature(Library library) {}
    }

    public static class Initializer extends Midway {
        static final int LIMIT = Integer.parseInt("unset");
    }

    public static class Constructor extends Midway {
        public Constructor() {
            throw new IllegalStateException("no database");
        }
    }

    /** The factory asks Spring for this job, and it has no such bean. */
    public static class NoBean extends Midway {}

    /** A job's method cannot declare ClassNotFoundException, but Lombok and Kotlin let it out all the same. */
    @SuppressWarnings("unchecked")
    private static <E extends Exception> void load(String name) throws E {
        try {
            Class.forName(name);
        } catch (ClassNotFoundException absent) {
            throw (E) absent;
        }
    }
}
