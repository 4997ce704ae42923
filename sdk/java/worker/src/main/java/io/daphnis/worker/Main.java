package io.daphnis.worker;

import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** The command line of daphnis-worker.jar, which runs Saturn's and ElasticJob's Java jobs. */
public final class Main {
    private static final String USAGE = "usage: java -jar daphnis-worker.jar saturn APP_FOLDER\n"
            + "       java -cp daphnis-worker.jar[:JARS] io.daphnis.elasticjob.Main [APP_FOLDER] [--factory CLASS]";

    private Main() {}

    public static void main(String[] args) {
        int status = 1;
        try {
            status = run(new ArrayList<>(Arrays.asList(args)));
        } catch (Failure failure) {
            System.err.println("daphnis worker: " + failure.getMessage());
        } catch (Throwable error) {
            error.printStackTrace();
        }
        // An app's own threads would keep the process alive.
        System.exit(status);
    }

    private static int run(List<String> arguments) throws Exception {
        String kind = arguments.isEmpty() ? "" : arguments.remove(0);
        if (kind.equals("saturn") && arguments.size() == 1) {
            serveSaturn(AppClassPath.loaderFor(Paths.get(arguments.get(0)), SaturnApp.BUNDLED_API));
            return 0;
        }
        String factory = takeOption(arguments, "--factory");
        if (kind.equals("elasticjob")
                && arguments.size() <= 1
                && arguments.stream().noneMatch(argument -> argument.startsWith("-"))) {
            ClassLoader loader = arguments.isEmpty()
                    ? Main.class.getClassLoader()
                    : AppClassPath.loaderFor(Paths.get(arguments.get(0)));
            serveElasticJob(loader, factory);
            return 0;
        }
        System.err.println(USAGE);
        return 2;
    }

    /** Removes an option with its value, and returns that or null. */
    private static String takeOption(List<String> arguments, String name) {
        int index = arguments.indexOf(name);
        if (index < 0 || index == arguments.size() - 1) {
            return null;
        }
        arguments.remove(index);
        return arguments.remove(index);
    }

    private static void serveSaturn(ClassLoader loader) throws Exception {
        Channel channel = prepareFor(loader);
        SaturnApp app = SaturnApp.start(loader);
        SaturnCatalog catalog = new SaturnCatalog(app, new SaturnApi(channel));
        channel.serve(catalog);
        catalog.finishCallbacks();
        app.destroy();
        channel.awaitWritten();
    }

    private static void serveElasticJob(ClassLoader loader, String factory) throws Exception {
        boolean streaming = ElasticJobHandler.streamingFromEnvironment();
        Channel channel = prepareFor(loader);
        ElasticJobApp app = ElasticJobApp.start(loader, factory);
        channel.serve(new ElasticJobCatalog(app, streaming));
        app.close();
    }

    private static Channel prepareFor(ClassLoader loader) throws Failure {
        Channel channel;
        try {
            channel = Channel.open();
        } catch (IllegalStateException outsideAnExecutor) {
            throw new Failure(outsideAnExecutor.getMessage());
        }
        // Every thread that runs the app's code gets its context loader from this one.
        Thread.currentThread().setContextClassLoader(loader);
        OutputCapture.install();
        return channel;
    }
}
