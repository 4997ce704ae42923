package io.daphnis.worker;

import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** Saturn's rules for a shard's parameter: {@code {name}} comes from the job's parameter, and then escapes apply. */
final class SaturnParameters {
    private static final int MAX_EXPANDED_CHARS = 1 << 20;

    private final Map<String, String> values = new HashMap<>();
    private final Set<String> expanding = new HashSet<>();

    private SaturnParameters(String jobParam) {
        for (String piece : jobParam.split(",")) {
            String[] parts = piece.split("=");
            if (parts.length == 2) {
                values.put(parts[0].trim(), parts[1].trim());
            }
        }
    }

    static String resolve(String shardParam, String jobParam) throws Failure {
        String expanded = new SaturnParameters(jobParam).expand(shardParam);
        return expanded.replace("!!", "\"").replace("@@", "=").replace("##", ",");
    }

    private String expand(String text) throws Failure {
        StringBuilder result = new StringBuilder();
        int copied = 0;
        for (int open = text.indexOf('{'); open >= 0; open = text.indexOf('{', copied)) {
            int close = matchingBrace(text, open);
            if (close < 0) {
                break;
            }
            String name = expand(text.substring(open + 1, close));
            result.append(text, copied, open);
            result.append(values.containsKey(name) ? valueOf(name) : text.substring(open, close + 1));
            if (result.length() > MAX_EXPANDED_CHARS) {
                throw new Failure("the shard's parameter expands to over " + MAX_EXPANDED_CHARS + " characters");
            }
            copied = close + 1;
        }
        return result.append(text, copied, text.length()).toString();
    }

    private String valueOf(String name) throws Failure {
        if (!expanding.add(name)) {
            throw new Failure("{" + name + "} in the job's parameter refers to itself");
        }
        String value = expand(values.get(name));
        expanding.remove(name);
        return value;
    }

    private static int matchingBrace(String text, int open) {
        int depth = 0;
        for (int index = open; index < text.length(); index++) {
            if (text.charAt(index) == '{') {
                depth++;
            } else if (text.charAt(index) == '}' && --depth == 0) {
                return index;
            }
        }
        return -1;
    }
}
