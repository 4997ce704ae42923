package io.daphnis.worker;

/** Where a worker's handlers come from. */
interface Catalog {
    /**
     * Called on a thread of its own, so it may block. An exception fails the call, and lets a run start on another
     * host, so this must not enter the handler.
     */
    Registration find(String job, String handler) throws Exception;

    /** Called on the thread that reads the channel, so it must not block. */
    default void jobChanged(String job, String handler, boolean enabled) {}
}
