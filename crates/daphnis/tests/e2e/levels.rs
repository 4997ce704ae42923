//! Fleets of mixed versions. `tests/upgrade` does the same with the real earlier release.

use daphnis_model::{
    encode,
    fleet::{FleetOrders, MemberId, Server},
    layout::NodeKey,
    level::{Format, Level},
    name::Uid,
    txn::{Life, Op},
};
use daphnis_store::Namespace;
use serde_json::json;

use crate::lab::{Lab, assert_has};

async fn level(store: &Namespace) -> Level {
    store.get::<Format>(NodeKey::Format).await.unwrap().unwrap().0.level
}

/// Registers what an executor of version 0.1.0 says of itself, which has no level.
async fn join_as_old_executor(store: &Namespace) -> NodeKey {
    let key = NodeKey::Member(MemberId { sequence: 999, name: "old".parse().unwrap(), incarnation: Uid(1) });
    let member = json!({
        "slots": 1, "failover_slots": 1, "host": "h", "pid": 1, "version": "0.1.0", "started_at": 0, "session_timeout": 30_000
    });
    store.write_now(vec![Op::Create(key.clone(), encode(&member), Life::Ephemeral)]).await.unwrap();
    key
}

#[tokio::test]
async fn a_feature_is_refused_until_every_process_understands_it() {
    let lab = Lab::new(&["a"], &[]).await;
    let store = lab.store().await;
    let servers = store.get_all::<Server>(&store.children(NodeKey::Servers).await.unwrap()).await.unwrap();
    let old_server = json!({"url": "http://127.0.0.1:1", "history": servers[0].as_ref().unwrap().0.history});
    store.write_now(vec![Op::Create(NodeKey::Server(Uid(1)), encode(&old_server), Life::Ephemeral)]).await.unwrap();
    let old_executor = join_as_old_executor(&store).await;

    let tolerant = "jobs: {job: {outage_tolerance: 1m, command: 'true'}}";
    for file in [
        tolerant,
        "jobs: {job: {alerts: {events: [cannot_start]}, command: 'true'}}",
        "channels: {ops: {webhook: 'http://127.0.0.1:1', events: [executor_unhealthy]}}",
    ] {
        let refusal = lab.apply(file).await.unwrap_err().to_string();
        assert_has(&refusal, "first upgrade the executor `old` and the server at http://127.0.0.1:1");
    }
    // A file that was valid before stays so. Only its new default has to wait.
    lab.define("once: {failover: false, command: 'true'}").await;
    assert_has(&lab.cli("why once").await, "outage_tolerance is not in force yet");
    assert_eq!(level(&store).await, Level::FIRST);

    store.write_now(vec![Op::Delete(old_executor, None), Op::Delete(NodeKey::Server(Uid(1)), None)]).await.unwrap();
    lab.apply(tolerant).await.unwrap();
    assert_eq!(level(&store).await, Level::OUTAGES);

    // This one read the level just before it was raised.
    join_as_old_executor(&store).await;
    lab.until("the old executor to be turned away", async || {
        let (orders, _) = store.get::<FleetOrders>(NodeKey::FleetOrders).await.unwrap()?;
        orders.restart.iter().any(|id| &*id.name == "old").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_namespace_of_a_later_level_is_refused() {
    let mut lab = Lab::new(&[], &[]).await;
    let later = encode(&Format { level: Level(Level::OWN.0 + 1) });
    lab.store().await.write_now(vec![Op::Set(NodeKey::Format, later, None)]).await.unwrap();
    lab.launch_executor("a", &[]).await.unwrap();
    assert_eq!(lab.await_exit("a").await.unwrap().code(), Some(1));
    assert_has(&lab.log("a"), "upgrade Daphnis");
}

#[tokio::test]
async fn a_reserved_executor_joins_only_where_no_old_executor_can_lead() {
    let mut lab = Lab::new(&["a"], &[]).await;
    let store = lab.store().await;
    let old_executor = join_as_old_executor(&store).await;
    lab.launch_executor("b", &["--reserved"]).await.unwrap();
    lab.await_exit("b").await.unwrap();
    assert_has(&lab.log("b"), "--reserved needs feature level 2");
    assert_eq!(level(&store).await, Level::FIRST);

    store.write_now(vec![Op::Delete(old_executor, None)]).await.unwrap();
    lab.start_executor("c", &["--reserved"]).await.unwrap();
    assert_eq!(level(&store).await, Level::LIMITS);
}
