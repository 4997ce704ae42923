package io.daphnis.elasticjob;

import java.util.Arrays;
import java.util.stream.Stream;

/** The worker for ElasticJob's SimpleJob and DataflowJob classes. It takes {@code [APP_FOLDER] [--factory CLASS]}. */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        io.daphnis.worker.Main.main(
                Stream.concat(Stream.of("elasticjob"), Arrays.stream(args)).toArray(String[]::new));
    }
}
