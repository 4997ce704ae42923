package io.daphnis.example;

import io.daphnis.worker.Context;
import io.daphnis.worker.Worker;

/** Counts the primes below the job's parameter. Each shard takes a part of the range, and resumes after a failure. */
public final class Primes {
    private static final long BATCH = 100_000;

    private Primes() {}

    public static void main(String[] args) {
        worker().serve();
    }

    static Worker worker() {
        Worker worker = new Worker();
        worker.handler("count-primes", Primes::count).postForceStop(Primes::reportStop);
        return worker;
    }

    private static String count(Context context) throws InterruptedException {
        long limit = Long.parseLong(context.param());
        long from = limit * context.shard() / context.shardCount();
        long to = limit * (context.shard() + 1) / context.shardCount();

        String[] saved = context.checkpointText().orElse(from + " 0").split(" ");
        long next = Long.parseLong(saved[0]);
        long primes = Long.parseLong(saved[1]);
        context.log("counting from " + next);

        while (next < to) {
            if (context.cancelled()) {
                throw new InterruptedException();
            }
            for (long end = Math.min(to, next + BATCH); next < end; next++) {
                primes += isPrime(next) ? 1 : 0;
            }
            context.saveCheckpoint(next + " " + primes);
        }
        return primes + " primes from " + from + " to " + (to - 1);
    }

    private static void reportStop(Context context) {
        context.log("stopped by " + context.stopCause().orElse("") + "; a rerun goes on from the checkpoint");
    }

    private static boolean isPrime(long number) {
        for (long divisor = 2; divisor * divisor <= number; divisor++) {
            if (number % divisor == 0) {
                return false;
            }
        }
        return number > 1;
    }
}
