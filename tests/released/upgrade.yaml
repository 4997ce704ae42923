# The load under which tests/upgrade works. An attempt that finds its shard's lock taken has overlapped another.
x-lock: &lock
  LOCK: exec 9>"$DAPHNIS_JOB.$DAPHNIS_SHARD.lock"; flock -n 9 || ./witness overlap

jobs:
  tick:
    enabled: true
    schedule: "* * * * * ?"
    shards: 6
    overlap: queue
    catch_up: all
    env: *lock
    command: eval "$LOCK"; ./witness start; sleep 0.4; ./witness end

  extract:
    enabled: true
    schedule: "@every 2s"
    shards: 2
    overlap: queue
    catch_up: all
    env: *lock
    command: &short eval "$LOCK"; ./witness start; sleep 0.1; ./witness end
  transform: {after: [extract], shards: 3, env: *lock, command: *short}
  load: {after: [transform], env: *lock, command: *short}

  manual: {shards: 3, env: *lock, command: *short}

  long:
    description: Outlasts every drain, so each executor that leaves hands it on with its checkpoint
    shards: 3
    env: *lock
    command: |
      eval "$LOCK"
      ./witness start
      printf %s "$DAPHNIS_ATTEMPT" >"$DAPHNIS_CHECKPOINT"
      until [ -e finish ]; do sleep 0.5; done
      ./witness end

  victim:
    description: Is force-stopped, with a child that has left its session and holds the lock too
    shards: 3
    env: *lock
    command: eval "$LOCK"; setsid sleep 600 & ./witness start; wait
    hooks:
      post_force_stop: eval "$LOCK"; ./witness end
