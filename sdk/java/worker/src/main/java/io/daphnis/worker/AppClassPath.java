package io.daphnis.worker;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.FileVisitOption;
import java.nio.file.FileVisitResult;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.SimpleFileVisitor;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.Collections;
import java.util.EnumSet;
import java.util.List;

/** Builds the class loader of an app folder. */
final class AppClassPath {
    private AppClassPath() {}

    /** It sees the JDK, then the app, then what is supplied, and nothing of the worker. */
    static ClassLoader loaderFor(Path folder, URL... supplied) throws IOException, Failure {
        if (!Files.isDirectory(folder)) {
            throw new Failure("the app folder " + folder.toAbsolutePath() + " is not a folder");
        }
        List<URL> urls = new ArrayList<>();
        for (Path entry : entries(folder)) {
            urls.add(entry.toUri().toURL());
        }
        if (urls.isEmpty()) {
            throw new Failure("the app folder " + folder.toAbsolutePath() + " has no jar and no classes folder");
        }
        Collections.addAll(urls, supplied);
        return new URLClassLoader(
                urls.toArray(new URL[0]), ClassLoader.getSystemClassLoader().getParent());
    }

    private static List<Path> entries(Path folder) throws IOException {
        List<Path> entries = new ArrayList<>();
        Files.walkFileTree(
                folder, EnumSet.of(FileVisitOption.FOLLOW_LINKS), Integer.MAX_VALUE, new SimpleFileVisitor<Path>() {
                    @Override
                    public FileVisitResult preVisitDirectory(Path directory, BasicFileAttributes attributes) {
                        if (!directory.endsWith("classes")) {
                            return FileVisitResult.CONTINUE;
                        }
                        entries.add(directory);
                        return FileVisitResult.SKIP_SUBTREE;
                    }

                    @Override
                    public FileVisitResult visitFile(Path file, BasicFileAttributes attributes) {
                        if (file.toString().endsWith(".jar")) {
                            entries.add(file);
                        }
                        return FileVisitResult.CONTINUE;
                    }
                });
        // The same order on every host.
        Collections.sort(entries);
        return entries;
    }
}
