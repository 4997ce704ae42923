package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.TimeUnit;

/** A call's log. It holds back only a character whose bytes have not all come yet. */
final class CallLog {
    private static final int BUFFER_BYTES = 8192;

    /** After a quiet time, a call waits until each of its first lines is in the pipe, so that they outlive a crash. */
    private static final long QUIET_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

    private static final int LINES_AT_ONCE = 16;

    private final long id;
    private final Uplink uplink;

    /** Null until the call prints something. */
    private byte[] pending;

    private int pendingLength;
    private boolean closed;
    private long lastWrite = System.nanoTime() - QUIET_NANOS;
    private int linesAtOnce;

    CallLog(long id, Uplink uplink) {
        this.id = id;
        this.uplink = uplink;
    }

    /** Returns false, having done nothing, if the call is over. */
    synchronized boolean append(String text) {
        if (closed) {
            return false;
        }
        for (int start = 0, end; start < text.length(); start = end) {
            end = Messages.pieceEnd(text, start);
            write(text.substring(start, end));
        }
        return true;
    }

    /** Appends UTF-8. Returns false, having done nothing, if the call is over. */
    synchronized boolean append(byte[] bytes, int offset, int length) {
        if (closed) {
            return false;
        }
        if (pending == null) {
            pending = new byte[BUFFER_BYTES];
        }
        for (int start = 0, count; start < length; start += count) {
            count = Math.min(length - start, pending.length - pendingLength);
            System.arraycopy(bytes, offset + start, pending, pendingLength, count);
            pendingLength += count;
            send(wholeCharactersLength());
        }
        return true;
    }

    synchronized void close() {
        send(pendingLength);
        closed = true;
    }

    private void send(int length) {
        if (length > 0) {
            write(new String(pending, 0, length, UTF_8));
            pendingLength -= length;
            System.arraycopy(pending, length, pending, 0, pendingLength);
        }
    }

    private void write(String text) {
        long now = System.nanoTime();
        boolean wasQuiet = now - lastWrite >= QUIET_NANOS;
        lastWrite = now;
        if (wasQuiet) {
            linesAtOnce = LINES_AT_ONCE;
        }
        uplink.log(id, text);
        boolean lineAtOnce = linesAtOnce > 0 && text.indexOf('\n') >= 0;
        if (lineAtOnce) {
            linesAtOnce--;
        }
        if (wasQuiet || lineAtOnce) {
            uplink.awaitWritten();
            // A wait for the executor is not a quiet time.
            lastWrite = System.nanoTime();
        }
    }

    /** Leaves out a last character whose bytes have not all come yet. */
    private int wholeCharactersLength() {
        for (int present = 1; present <= Math.min(3, pendingLength); present++) {
            // The first byte of a character begins with as many ones as the character has bytes; the rest with one.
            int leadingOnes = Integer.numberOfLeadingZeros(~(pending[pendingLength - present] << 24));
            if (leadingOnes != 1) {
                return leadingOnes > present ? pendingLength - present : pendingLength;
            }
        }
        return pendingLength;
    }
}
