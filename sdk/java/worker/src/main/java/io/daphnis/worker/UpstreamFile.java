package io.daphnis.worker;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import com.google.gson.Strictness;
import com.google.gson.stream.JsonReader;
import com.google.gson.stream.JsonToken;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;

/** Reads the file of upstream results one entry at a time, since a tree of it all could fill a small heap. */
final class UpstreamFile {
    private UpstreamFile() {}

    static List<UpstreamShard> read(String path) {
        // The stream is a plain one, since the interrupt of a cancel would close an NIO channel.
        try (JsonReader reader = new JsonReader(new InputStreamReader(new FileInputStream(path), UTF_8.newDecoder()))) {
            reader.setStrictness(Strictness.STRICT);
            List<UpstreamShard> shards = new ArrayList<>();
            reader.beginArray();
            while (reader.hasNext()) {
                shards.add(shard(JsonParser.parseReader(reader).getAsJsonObject()));
            }
            reader.endArray();
            if (reader.peek() != JsonToken.END_DOCUMENT) {
                throw new IOException("there is more after the array");
            }
            return shards;
        } catch (IOException | JsonParseException | IllegalStateException | NumberFormatException error) {
            throw new ContextException(
                    "the upstream results are not known: cannot read " + path + ": " + error.getMessage(), error);
        }
    }

    private static UpstreamShard shard(JsonObject entry) throws IOException {
        return new UpstreamShard(
                text(entry, "job"),
                text(entry, "run"),
                text(entry, "param"),
                Integer.parseInt(value(entry, "shard", JsonPrimitive::isNumber)),
                text(entry, "shard_param"),
                text(entry, "output"));
    }

    private static String text(JsonObject entry, String key) throws IOException {
        return value(entry, key, JsonPrimitive::isString);
    }

    private static String value(JsonObject entry, String key, Predicate<JsonPrimitive> hasType) throws IOException {
        JsonElement value = entry.get(key);
        if (value == null || !value.isJsonPrimitive() || !hasType.test(value.getAsJsonPrimitive())) {
            throw new IOException("an entry has no valid '" + key + "'");
        }
        return value.getAsString();
    }
}
