package io.daphnis.saturntest;

import com.vip.saturn.job.SaturnJobExecutionContext;
import com.vip.saturn.job.SaturnJobReturn;

/** These jobs cannot be created, except for Midway, which fails once it runs. */
public final class Broken {
    private Broken() {}

    /** The tests take this class out of the app. */
    public static class Library {
        static void use() {}
    }

    /** Loads the class that its shard's parameter names, and then uses the library. */
    public static class Midway extends NotingJob {
        @Override
        protected SaturnJobReturn work(String job, Integer shard, String param, SaturnJobExecutionContext context) {
            if (param != null && !param.isEmpty()) {
                load(param);
            }
            Library.use();
            return new SaturnJobReturn();
        }
    }

    public static class Signature extends Midway {
        public void setLibrary(Library library) {}
    }

    public static class Initializer extends Midway {
        static final int LIMIT = Integer.parseInt("unset");
    }

    public static class Constructor extends Midway {
        public Constructor() {
            throw new IllegalStateException("no database");
        }
    }

    /** Only Spring could create this job, and it has no such bean. */
    public static class NoBean extends Midway {
        public NoBean(String account) {}
    }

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
