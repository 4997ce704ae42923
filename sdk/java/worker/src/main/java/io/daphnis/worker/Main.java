package io.daphnis.worker;

import java.nio.file.Path;
import java.nio.file.Paths;

/** The command line of daphnis-worker.jar, which runs Saturn's Java jobs. */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        if (args.length != 2 || !args[0].equals("saturn")) {
            System.err.println("usage: java -jar daphnis-worker.jar saturn APP_FOLDER");
            System.exit(2);
        }
        int status = 1;
        try {
            serveSaturn(Paths.get(args[1]));
            status = 0;
        } catch (Failure failure) {
            System.err.println("daphnis worker: " + failure.getMessage());
        } catch (Throwable error) {
            error.printStackTrace();
        }
        // An app's own threads would keep the process alive.
        System.exit(status);
    }

    private static void serveSaturn(Path folder) throws Exception {
        ClassLoader loader = SaturnClassPath.loaderFor(folder);
        Channel channel = openChannel();
        // Every thread that runs the app's code gets its context loader from this one.
        Thread.currentThread().setContextClassLoader(loader);
        OutputCapture.install();
        SaturnApp app = SaturnApp.start(loader);
        SaturnCatalog catalog = new SaturnCatalog(app, new SaturnApi(channel));
        channel.serve(catalog);
        catalog.finishCallbacks();
        app.destroy();
        channel.awaitWritten();
    }

    private static Channel openChannel() throws Failure {
        try {
            return Channel.open();
        } catch (IllegalStateException outsideAnExecutor) {
            throw new Failure(outsideAnExecutor.getMessage());
        }
    }
}
