package io.daphnis.worker;

import java.lang.reflect.AnnotatedElement;
import java.util.Arrays;
import java.util.Objects;
import java.util.Optional;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Finds the annotations and interfaces by which a class asks a container to inject, initialize or wrap it. */
final class BeanMarks {
    /** A stereotype such as Component only makes a class known, and the lang package only describes it. */
    private static final Pattern MARK = Pattern.compile("org\\.springframework\\.(?!stereotype\\.|lang\\.).*"
            + "|(javax|jakarta)\\.(inject\\.Inject|annotation\\.(Resource|PostConstruct)|transaction\\.Transactional"
            + "|persistence\\.Persistence(Context|Unit))"
            + "|com\\.google\\.inject\\.Inject"
            + "|.*\\.dubbo\\.config\\.annotation\\.(Dubbo)?Reference");

    private BeanMarks() {}

    static Optional<String> firstOn(Class<?> type) {
        return typesOn(type)
                .filter(mark -> MARK.matcher(mark.getName()).matches())
                .map(mark -> (mark.isAnnotation() ? "@" : "") + mark.getSimpleName())
                .findFirst();
    }

    /** The class, its supertypes, and the annotations on them and their members. */
    private static Stream<Class<?>> typesOn(Class<?> type) {
        Stream<Class<?>> annotations = Stream.<AnnotatedElement[]>of(
                        new Class<?>[] {type}, type.getDeclaredFields(), type.getDeclaredMethods())
                .flatMap(Arrays::stream)
                .flatMap(element -> Arrays.stream(element.getDeclaredAnnotations()))
                .map(annotation -> annotation.annotationType());
        Stream<Class<?>> inherited = Stream.<Class<?>>concat(
                        Stream.of(type.getSuperclass()), Arrays.stream(type.getInterfaces()))
                .filter(Objects::nonNull)
                .flatMap(BeanMarks::typesOn);
        return Stream.concat(Stream.of(type), Stream.concat(annotations, inherited));
    }
}
