package io.daphnis.worker;

import java.io.OutputStream;
import java.io.PrintStream;
import java.io.UnsupportedEncodingException;
import java.util.logging.ConsoleHandler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;

/** Stands behind System.out or System.err: a call's threads write to its log, and all others to the real stream. */
final class OutputCapture extends OutputStream {
    private static PrintStream installed;

    private final PrintStream original;

    private OutputCapture(PrintStream original) {
        this.original = original;
    }

    static synchronized void install() {
        if (System.out == installed) {
            return;
        }
        try {
            installed = new PrintStream(new OutputCapture(System.out), false, "UTF-8");
            System.setOut(installed);
            System.setErr(new PrintStream(new OutputCapture(System.err), false, "UTF-8"));
            renewConsoleHandlers();
        } catch (UnsupportedEncodingException impossible) {
            throw new AssertionError(impossible);
        }
    }

    /** A console handler keeps the System.err that it was created with. */
    private static void renewConsoleHandlers() throws UnsupportedEncodingException {
        Logger root = Logger.getLogger("");
        for (java.util.logging.Handler old : root.getHandlers()) {
            if (old.getClass() == ConsoleHandler.class) {
                ConsoleHandler renewed = new AtomicConsoleHandler();
                renewed.setLevel(old.getLevel());
                renewed.setFilter(old.getFilter());
                renewed.setFormatter(old.getFormatter());
                renewed.setEncoding("UTF-8");
                root.removeHandler(old);
                root.addHandler(renewed);
            }
        }
    }

    @Override
    public void write(int value) {
        write(new byte[] {(byte) value}, 0, 1);
    }

    @Override
    public void write(byte[] bytes, int offset, int length) {
        Call call = Call.current();
        if (call == null || !call.log().append(bytes, offset, length)) {
            original.write(bytes, offset, length);
        }
    }

    @Override
    public void flush() {
        if (Call.current() == null) {
            original.flush();
        }
    }

    /** The stock one buffers a record and flushes it in two steps, so another call's thread could do the flushing. */
    private static final class AtomicConsoleHandler extends ConsoleHandler {
        @Override
        public synchronized void publish(LogRecord record) {
            super.publish(record);
        }
    }
}
