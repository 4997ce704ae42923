# From the top of the repository, after `cargo build --release -p daphnis-worker --example settle`.
jobs:
  settle-in-rust:
    shards: [north, south, east]
    handler: {worker: target/release/examples/settle, name: settle}
