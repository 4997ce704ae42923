package io.daphnis.spring;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.daphnis.worker.Context;
import io.daphnis.worker.TestCall;
import io.daphnis.worker.Worker;
import java.io.IOException;
import java.util.List;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.Test;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.scheduling.annotation.Async;

class DaphnisHandlersTest {
    static class Plain {
        @DaphnisHandler("echo")
        String echo(Context context) {
            return context.param();
        }

        @DaphnisHandler("fail")
        void fail() throws IOException {
            throw new IOException("the disk is full");
        }
    }

    static class Supplying implements Supplier<String> {
        @Override
        @DaphnisHandler("get")
        public String get() {
            return "got";
        }
    }

    static class Hidden extends Supplying {
        @DaphnisHandler("hidden")
        public void hidden() {}
    }

    static class Wrong {
        @DaphnisHandler(" ")
        void blank() {}

        @DaphnisHandler("a")
        void parameter(String text) {}

        @DaphnisHandler("b")
        int result() {
            return 0;
        }

        @DaphnisHandler("c")
        static void shared() {}

        @DaphnisHandler("d")
        private void secret() {}

        @DaphnisHandler("e")
        final void fixed() {}

        @Async
        @DaphnisHandler("f")
        void later() {}

        @DaphnisBeforeForceStop("a")
        String before() {
            return "";
        }

        @DaphnisPostForceStop("z")
        void post() {}
    }

    @Test
    void aMethodGivesItsResultOrItsOwnException() throws Exception {
        Worker worker = workerOf(new Plain());
        assertEquals("ok: x", new TestCall(worker, "echo").param("x").run().toString());
        assertEquals(
                "failed: the disk is full", new TestCall(worker, "fail").run().toString());
    }

    @Test
    void callsGoThroughBothKindsOfProxy() throws Exception {
        for (boolean subclass : List.of(true, false)) {
            Worker worker = workerOf(proxy(new Supplying(), subclass));
            assertEquals("ok: advised got", new TestCall(worker, "get").run().toString());
        }
    }

    @Test
    void everyUnusableMethodIsNamed() {
        assertEquals("""
                @DaphnisBeforeForceStop("a") on Wrong.before of bean 'b0' must return void
                @DaphnisHandler(" ") on Wrong.blank of bean 'b0' needs a name
                @DaphnisHandler("a") on Wrong.parameter of bean 'b0' must take one io.daphnis.worker.Context, or nothing
                @DaphnisHandler("b") on Wrong.result of bean 'b0' must return String or void
                @DaphnisHandler("c") on Wrong.shared of bean 'b0' must not be static or private
                @DaphnisHandler("d") on Wrong.secret of bean 'b0' must not be static or private
                @DaphnisHandler("e") on Wrong.fixed of bean 'b0' must not be final, because the bean has a proxy
                @DaphnisHandler("f") on Wrong.later of bean 'b0' must not be @Async, because it would succeed before its work is done
                @DaphnisPostForceStop("z") on Wrong.post of bean 'b0' names no handler; the handlers are [ , a, b, c, d, e, f]
                """.lines().toList(), problems(proxy(new Wrong(), true)));
    }

    @Test
    void aMethodThatTheProxyHidesIsRefused() {
        assertEquals(
                List.of("@DaphnisHandler(\"hidden\") on Hidden.hidden of bean 'b0' must be declared in an interface"
                        + " of the bean, because the bean has an interface proxy"),
                problems(proxy(new Hidden(), false)));
    }

    @Test
    void aRepeatedNameIsRefused() {
        assertEquals(
                List.of("@DaphnisHandler(\"get\") on Supplying.get of bean 'b1' has the same name as Supplying.get"
                        + " of bean 'b0'"),
                problems(new Supplying(), new Supplying()));
    }

    @Test
    void aWorkerNeedsAHandler() {
        assertEquals(
                List.of("no bean has a method with @DaphnisHandler; check that its class is a Spring bean"),
                problems());
    }

    private static Object proxy(Object target, boolean subclass) {
        ProxyFactory factory = new ProxyFactory(target);
        factory.setProxyTargetClass(subclass);
        factory.addAdvice((MethodInterceptor) invocation -> "advised " + invocation.proceed());
        return factory.getProxy();
    }

    private static List<String> problems(Object... beans) {
        String message =
                assertThrows(IllegalStateException.class, () -> workerOf(beans)).getMessage();
        return message.lines().sorted().toList();
    }

    private static Worker workerOf(Object... beans) {
        try (GenericApplicationContext context = new GenericApplicationContext()) {
            for (int index = 0; index < beans.length; index++) {
                context.getBeanFactory().registerSingleton("b" + index, beans[index]);
            }
            context.refresh();
            return DaphnisHandlers.worker(context);
        }
    }
}
