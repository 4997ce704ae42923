package io.daphnis.worker;

import com.google.gson.JsonObject;

/** Turns the executor's messages into calls. It never blocks, so a cancel always gets through. */
final class Dispatcher {
    private final Catalog catalog;
    private final Uplink uplink;
    private final Runners runners = new Runners();

    Dispatcher(Catalog catalog, Uplink uplink) {
        this.catalog = catalog;
        this.uplink = uplink;
    }

    void accept(JsonObject message) {
        String handler = Messages.text(message, "handler");
        switch (message.get("type").getAsString()) {
            case "run":
                runners.start(call(
                        message, context -> findForRun(context.job(), handler).handle(context)));
                break;
            case "hook":
                startHook(message, handler);
                break;
            case "cancel":
                runners.running(message.get("id").getAsLong()).ifPresent(Call::cancel);
                break;
            case "job":
                catalog.jobChanged(
                        Messages.text(message, "job"),
                        handler,
                        message.get("enabled").getAsBoolean());
                break;
            case "load":
                Thread loader = new Thread(() -> load(Messages.text(message, "job"), handler), "daphnis-load");
                loader.setDaemon(true);
                loader.start();
                break;
            default:
                // A newer executor may send more types.
                break;
        }
    }

    void close() {
        runners.close();
    }

    private void load(String job, String handler) {
        String error = null;
        try {
            catalog.find(job, handler);
        } catch (Throwable reason) {
            error = Call.describe(reason);
        }
        uplink.send(Messages.loaded(job, handler, error));
    }

    /** When an error comes decides, not its type, since a job can hit a missing class halfway through its work. */
    private Registration findForRun(String job, String handler) throws Unavailable {
        try {
            return catalog.find(job, handler);
        } catch (Throwable reason) {
            throw new Unavailable(reason);
        }
    }

    private void startHook(JsonObject message, String handler) {
        String hook = message.get("hook").getAsString();
        Call call = call(message, context -> {
            catalog.find(context.job(), handler).runHook(hook, context);
            return null;
        });
        String of = Messages.text(message, "of");
        if (of == null) {
            runners.start(call);
        } else if (hook.equals(Registration.POST_FORCE_STOP)) {
            runners.startAfter(Long.parseLong(of), call);
        } else {
            runners.running(Long.parseLong(of)).ifPresent(Call::expectPostHook);
            runners.start(call);
        }
    }

    private Call call(JsonObject message, Handler body) {
        return new Call(message.get("id").getAsLong(), message.getAsJsonObject("context"), body, uplink);
    }
}
