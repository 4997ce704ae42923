package io.daphnis.worker;

import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.util.Base64;
import java.util.List;
import java.util.Objects;

/** Builds the worker's messages, each within the protocol's limit on a line. */
final class Messages {
    static final int MAX_LINE_BYTES = 1 << 20;

    /** A character takes up to six bytes in JSON, and a message has up to three texts. */
    private static final int MAX_TEXT_CHARS = 32 * 1024;

    private Messages() {}

    static JsonObject hello() {
        JsonObject message = typed("hello");
        message.addProperty("protocol", 1);
        return message;
    }

    /** The error is null if the handler is ready. */
    static JsonObject loaded(String job, String handler, String error) {
        JsonObject message = typed("loaded");
        message.addProperty("job", job);
        message.addProperty("handler", handler);
        message.addProperty("error", clip(error));
        return message;
    }

    /** The text must be no longer than {@link #pieceEnd} allows. */
    static JsonObject log(long id, String text) {
        JsonObject message = about(id, "log");
        message.addProperty("text", text);
        return message;
    }

    static JsonObject progress(long id, String text) {
        JsonObject message = about(id, "progress");
        message.addProperty("message", clip(text));
        return message;
    }

    static JsonObject checkpoint(long id, byte[] data) {
        JsonObject message = about(id, "checkpoint");
        message.addProperty("data", Base64.getEncoder().encodeToString(data));
        return message;
    }

    static JsonObject output(long id, String text) {
        JsonObject message = about(id, "output");
        message.addProperty("text", text);
        return message;
    }

    /** The keys must be one batch from {@link ShardKeys}. */
    static JsonObject shards(long id, List<String> keys) {
        JsonArray array = new JsonArray();
        keys.forEach(array::add);
        JsonObject message = about(id, "shards");
        message.add("keys", array);
        return message;
    }

    static JsonObject alarm(Long id, String level, String title, String text) {
        JsonObject message = about(id, "alarm");
        message.addProperty("level", clip(Objects.requireNonNull(level, "level")));
        message.addProperty("title", clip(Objects.requireNonNull(title, "title")));
        message.addProperty("message", clip(Objects.requireNonNull(text, "message")));
        return message;
    }

    static JsonObject setSchedule(long request, String job, String schedule) {
        JsonObject message = typed("set_schedule");
        message.addProperty("request", request);
        message.addProperty("job", clip(Objects.requireNonNull(job, "job")));
        message.addProperty("schedule", clip(Objects.requireNonNull(schedule, "schedule")));
        return message;
    }

    static JsonObject done(long id, Outcome outcome, boolean cancelled) {
        JsonObject message = about(id, "done");
        message.addProperty("ok", outcome.ok());
        message.addProperty("message", clip(outcome.message()));
        message.addProperty("cancelled", cancelled);
        // A cancel can itself be why the handler was not found, and a stopped attempt must not move to another host.
        if (outcome.unavailable() && !cancelled) {
            message.addProperty("unavailable", true);
        }
        return message;
    }

    /** Where the longest piece of text that fits a message ends, without splitting a surrogate pair. */
    static int pieceEnd(String text, int start) {
        if (text.length() - start <= MAX_TEXT_CHARS) {
            return text.length();
        }
        int end = start + MAX_TEXT_CHARS;
        return Character.isHighSurrogate(text.charAt(end - 1)) ? end - 1 : end;
    }

    /** A field as text, or null if it is null or absent. */
    static String text(JsonObject message, String field) {
        JsonElement value = message.get(field);
        return value == null || value.isJsonNull() ? null : value.getAsString();
    }

    static JsonObject typed(String type) {
        JsonObject message = new JsonObject();
        message.addProperty("type", type);
        return message;
    }

    static JsonObject about(Long id, String type) {
        JsonObject message = typed(type);
        message.addProperty("id", id);
        return message;
    }

    private static String clip(String text) {
        return text == null || text.length() <= MAX_TEXT_CHARS ? text : text.substring(0, pieceEnd(text, 0)) + " [cut]";
    }
}
