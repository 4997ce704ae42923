package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

/** A call's log. It holds back at most one unfinished line, of bounded size. */
final class CallLog {
    private static final int BUFFER_BYTES = 8192;

    private final long id;
    private final Uplink uplink;

    /** Null until the call prints something. */
    private byte[] pending;

    private int pendingLength;
    private boolean closed;

    CallLog(long id, Uplink uplink) {
        this.id = id;
        this.uplink = uplink;
    }

    /** Returns false, having done nothing, if the call is over. */
    synchronized boolean append(String text) {
        if (closed) {
            return false;
        }
        flush();
        for (int start = 0, end; start < text.length(); start = end) {
            end = Messages.pieceEnd(text, start);
            uplink.send(Messages.log(id, text.substring(start, end)));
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
        boolean hasLineEnd = false;
        for (int index = offset; index < offset + length; index++) {
            if (pendingLength == pending.length) {
                flush();
            }
            pending[pendingLength++] = bytes[index];
            hasLineEnd |= bytes[index] == '\n';
        }
        if (hasLineEnd) {
            flush();
        }
        return true;
    }

    synchronized void flush() {
        send(wholeCharactersLength());
    }

    synchronized void close() {
        send(pendingLength);
        closed = true;
    }

    private void send(int length) {
        if (length > 0) {
            uplink.send(Messages.log(id, new String(pending, 0, length, UTF_8)));
            pendingLength -= length;
            System.arraycopy(pending, length, pending, 0, pendingLength);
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
