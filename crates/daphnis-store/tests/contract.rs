//! One suite for both stores, then what only one of them has.
#![cfg(test)]

use std::{sync::Arc, time::Duration};

use daphnis_model::{
    journal::{Event, What},
    layout::NodeKey,
    name::{Name, Uid},
    time::WallTime,
    txn::{Found, Life, Op, Rejection, Txn},
};
use daphnis_sandbox::{Ensemble, Link, LinkState, PATIENCE};
use daphnis_store::{Connector, Embedded, Error, Namespace, Read, Secret, Store, WriteError, ZooKeeperOptions};
use futures_util::future::join_all;
use tokio::sync::mpsc;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn options(hosts: String, secret: &Secret) -> ZooKeeperOptions {
    ZooKeeperOptions {
        hosts,
        secret: secret.clone(),
        session_timeout: Duration::from_secs(30),
        namespace: None,
        outlasts_outages: false,
        transport: Default::default(),
    }
}

fn create(path: &str, data: &str) -> Op<String> {
    Op::Create(path.into(), data.into(), Life::Lasting)
}

fn set(path: &str, data: &str, version: Option<i32>) -> Op<String> {
    Op::Set(path.into(), data.into(), version)
}

async fn data(store: &dyn Store, path: &str) -> Found<String> {
    store.read(&[Read::Data(path.into())]).await.unwrap().remove(0)
}

async fn children(store: &dyn Store, path: &str) -> Vec<String> {
    let mut names = store.read(&[Read::Children(path.into())]).await.unwrap().remove(0).into_children();
    names.sort();
    names
}

struct Watched(mpsc::UnboundedReceiver<String>, #[expect(dead_code)] daphnis_store::Watch);

impl Watched {
    async fn new(store: &dyn Store, path: &str, recursive: bool) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let mut watched =
            Self(changes, store.watch(path.into(), recursive, Box::new(move |path| _ = sender.send(path.into()))));
        assert_eq!(watched.next().await, path);
        watched
    }

    async fn next(&mut self) -> String {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.unwrap().unwrap()
    }
}

async fn writes_are_versioned_and_all_or_nothing(connector: &dyn Connector) {
    let store = &*connector.connect().await.unwrap();
    store.write(&[create("/a", "1"), create("/a/b", "")]).await.unwrap();
    assert!(store.write(&[set("/a", "2", Some(0)), Op::Check("/a".into(), Some(1))]).await.unwrap().time.is_some());
    for conflict in [
        set("/a", "x", Some(0)),
        set("/missing", "x", None),
        create("/a/b", "x"),
        create("/missing/child", "x"),
        Op::Delete("/a".into(), None),
        Op::Delete("/a/b".into(), Some(7)),
        Op::Check("/a".into(), Some(0)),
        Op::Check("/missing".into(), None),
    ] {
        assert_eq!(
            store.write(&[create("/new", ""), conflict.clone()]).await.unwrap_err(),
            WriteError::Conflict(1),
            "{conflict:?}"
        );
    }
    assert_eq!(data(store, "/a").await, Found::Data("2".into(), 1));
    assert_eq!(data(store, "/new").await, Found::Missing);
    assert_eq!(children(store, "").await, ["a"]);
}

async fn ephemerals_are_numbered_and_end_with_their_session(connector: &dyn Connector) {
    let (first, second) = (connector.connect().await.unwrap(), connector.connect().await.unwrap());
    first.write(&[create("/latch", "")]).await.unwrap();
    for (store, prefix) in [(&first, "/latch/z-"), (&second, "/latch/a-")] {
        store.write(&[Op::Create(prefix.into(), Vec::new(), Life::Numbered)]).await.unwrap();
    }
    let names = children(&*second, "/latch").await;
    assert!(names[0].len() == 12 && names[0][2..] > names[1][2..], "{names:?}");
    let mut watched = Watched::new(&*second, "/latch", true).await;
    first.close().await;
    first.ended().await;
    assert_eq!(watched.next().await, format!("/latch/{}", names[1]));
    assert_eq!(children(&*second, "/latch").await, names[..1]);
    assert_eq!(first.read(&[Read::Data("/latch".into())]).await.unwrap_err(), Error::Ended);
}

async fn watches_report_their_node_or_their_tree(connector: &dyn Connector) {
    let store = &*connector.connect().await.unwrap();
    store.write(&[create("/tree", ""), create("/treetop", ""), create("/one", "")]).await.unwrap();
    let (mut tree, mut one) = (Watched::new(store, "/tree", true).await, Watched::new(store, "/one", false).await);
    for op in [
        set("/treetop", "", None),
        create("/tree/a", ""),
        create("/tree/a/b", ""),
        create("/one/child", ""),
        Op::Delete("/tree/a/b".into(), None),
    ] {
        store.write(&[op]).await.unwrap();
    }
    assert_eq!([tree.next().await, tree.next().await, tree.next().await], ["/tree/a", "/tree/a/b", "/tree/a/b"]);
    assert_eq!(one.next().await, "/one");
}

async fn a_write_past_the_limit_is_refused_and_harms_nothing(connector: &dyn Connector) {
    let namespace = Namespace::open(&connector.connect().await.unwrap(), &name("big")).await.unwrap();
    let put = |record_index, bytes| {
        namespace.commit(vec![Op::put(NodeKey::Record(Uid(1), record_index), vec![b'x'; bytes], None)].into())
    };
    let results = join_all([put(0, 500 << 10), put(1, 2 << 20), put(2, 500 << 10), put(3, 500 << 10)]).await;
    assert!(
        matches!(&results[..], [Ok(()), Err(Rejection::Refused(reason)), Ok(()), Ok(())] if reason.contains("900 KiB")),
        "{results:?}"
    );
    // The paths alone are more than one request can hold.
    let keys: Vec<NodeKey> =
        (0..2000).map(|number| NodeKey::Control(name(&format!("{number}{}", "名".repeat(120))))).collect();
    assert_eq!(namespace.read(&keys).await.unwrap(), vec![Found::Missing; 2000]);
}

async fn a_batch_drops_only_what_is_in_conflict_and_journals_the_rest(connector: &dyn Connector) {
    let namespace = Namespace::open(&connector.connect().await.unwrap(), &name("名前 🧾")).await.unwrap();
    let commits = (0..600).map(|record_index| {
        let guard = match record_index % 6 {
            1 => Op::Check(NodeKey::Floor, Some(9)),
            4 => Op::Check(NodeKey::Tally(Uid(record_index.into())), None),
            _ => Op::Check(NodeKey::Floor, Some(0)),
        };
        let events = vec![Event {
            subject: daphnis_model::journal::Subject::Job(name("job")),
            uid: Uid(1),
            at: WallTime(record_index.into()),
            what: What::Deleted {},
        }];
        namespace
            .commit(Txn { ops: vec![guard, Op::put(NodeKey::Record(Uid(1), record_index), Vec::new(), None)], events })
    });
    let results = join_all(commits).await;
    let stored: Vec<i64> = (0..600).filter(|record_index| record_index % 3 != 1).collect();
    assert_eq!(
        (0..)
            .zip(&results)
            .filter(|(_, result)| result.is_ok())
            .map(|(record_index, _)| record_index)
            .collect::<Vec<i64>>(),
        stored
    );
    assert_eq!(
        (&results[1], &results[4]),
        (&Err(Rejection::Conflict(NodeKey::Floor)), &Err(Rejection::Conflict(NodeKey::Tally(Uid(4)))))
    );
    assert_eq!(namespace.children(NodeKey::Records).await.unwrap().len(), stored.len());
    let batches = namespace.get_all::<Vec<Event>>(&namespace.children(NodeKey::Journal).await.unwrap()).await.unwrap();
    let mut journalled: Vec<i64> =
        batches.into_iter().flat_map(|batch| batch.unwrap().0).map(|event| event.at.0).collect();
    journalled.sort();
    assert_eq!(journalled, stored);
}

async fn writes_that_are_ready_together_share_one_journal_node(connector: &dyn Connector) {
    let namespace = Namespace::open(&connector.connect().await.unwrap(), &name("group")).await.unwrap();
    let event = Event {
        subject: daphnis_model::journal::Subject::Job(name("job")),
        uid: Uid(1),
        at: WallTime(0),
        what: What::Deleted {},
    };
    let commit = |record_index| {
        namespace.commit(Txn {
            ops: vec![Op::put(NodeKey::Record(Uid(1), record_index), Vec::new(), None)],
            events: vec![event.clone()],
        })
    };
    assert!(join_all((0..500).map(commit)).await.iter().all(Result::is_ok));
    assert_eq!(namespace.children(NodeKey::Journal).await.unwrap().len(), 1);
}

async fn a_later_format_is_refused(connector: &dyn Connector) {
    let store = connector.connect().await.unwrap();
    store.write(&[create("/future", r#"{"format": 99}"#)]).await.unwrap();
    assert!(Namespace::open(&store, &name("future")).await.err().unwrap().to_string().contains("format 99"));
}

macro_rules! contract {
    ($($test:ident),+) => {
        mod on_zookeeper {
            $(#[tokio::test]
            async fn $test() {
                let ensemble = super::Ensemble::start(1).await.unwrap();
                super::$test(&super::options(ensemble.hosts(), &super::Secret::generate().unwrap())).await;
            })+
        }

        mod embedded {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(&super::Embedded::open(&folder.path().join("store")).unwrap()).await;
            })+
        }
    };
}

contract!(
    writes_are_versioned_and_all_or_nothing,
    ephemerals_are_numbered_and_end_with_their_session,
    watches_report_their_node_or_their_tree,
    a_write_past_the_limit_is_refused_and_harms_nothing,
    a_batch_drops_only_what_is_in_conflict_and_journals_the_rest,
    writes_that_are_ready_together_share_one_journal_node,
    a_later_format_is_refused
);

#[tokio::test]
async fn the_embedded_store_keeps_what_it_acknowledged_and_drops_ephemerals() {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(&folder.path().join("store")).unwrap().connect().await.unwrap();
    store
        .write(&[create("/kept", "1"), create("/gone", ""), Op::Create("/session".into(), Vec::new(), Life::Ephemeral)])
        .await
        .unwrap();
    store.write(&[set("/kept", "2", Some(0)), Op::Delete("/gone".into(), None)]).await.unwrap();
    // A copy of the open file is what a crash would leave.
    std::fs::copy(folder.path().join("store"), folder.path().join("crashed")).unwrap();
    let reopened = Embedded::open(&folder.path().join("crashed")).unwrap().connect().await.unwrap();
    assert_eq!(children(&*reopened, "").await, ["kept"]);
    assert_eq!(data(&*reopened, "/kept").await, Found::Data("2".into(), 1));
}

async fn through_a_link(ensemble: &Ensemble) -> (Link, Arc<dyn Store>, Arc<dyn Store>) {
    let (link, secret) = (Link::to(ensemble.hosts()).await.unwrap(), Secret::generate().unwrap());
    let linked = options(link.address.to_string(), &secret).connect().await.unwrap();
    (link, linked, options(ensemble.hosts(), &secret).connect().await.unwrap())
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_unknown_and_then_seen() {
    let ensemble = Ensemble::start(1).await.unwrap();
    let (link, store, _) = through_a_link(&ensemble).await;
    store.write(&[create("/tree", "")]).await.unwrap();
    // The link ends one connection with a reset, and the next in order.
    for path in ["/tree/reset", "/tree/closed"] {
        link.set(LinkState::LosingReplies { about: path, every: 1 });
        assert!(matches!(store.write(&[create(path, "")]).await, Err(WriteError::Unknown(_))));
        link.set(LinkState::Open);
        assert_eq!(data(&*store, path).await, Found::Data(Vec::new(), 0));
    }
}

#[tokio::test]
async fn a_watch_outlives_reconnects_and_says_that_it_may_have_missed_something() {
    let ensemble = Ensemble::start(1).await.unwrap();
    let (link, store, other) = through_a_link(&ensemble).await;
    other.write(&[create("/tree", "")]).await.unwrap();
    let mut watched = Watched::new(&*store, "/tree", true).await;
    for round in 0..3 {
        link.set(LinkState::LosingReplies { about: "/tree", every: 1 });
        store.read(&[Read::Data("/tree".into())]).await.unwrap_err();
        link.set(LinkState::Open);
        assert_eq!(watched.next().await, "/tree");
        other.write(&[create(&format!("/tree/{round}"), "")]).await.unwrap();
        assert_eq!(watched.next().await, format!("/tree/{round}"));
    }
}

#[tokio::test]
async fn nodes_admit_the_cluster_and_their_own_namespace_alone() {
    let ensemble = Ensemble::start(1).await.unwrap();
    let secret = Secret::generate().unwrap();
    let cluster = options(ensemble.hosts(), &secret).connect().await.unwrap();
    for team in ["ours", "theirs"] {
        Namespace::open(&cluster, &name(team)).await.unwrap();
    }
    let derived: Secret = secret.for_namespace(&name("ours"), 1).unwrap().reveal().parse().unwrap();
    let ours = ZooKeeperOptions { namespace: Some(name("ours")), ..options(ensemble.hosts(), &derived) }
        .connect()
        .await
        .unwrap();
    ours.write(&[create("/ours/shards/made", "")]).await.unwrap();
    assert_eq!(data(&*cluster, "/ours/shards/made").await, Found::Data(Vec::new(), 0));
    assert!(matches!(ours.write(&[create("/theirs/controls/x", "")]).await, Err(WriteError::Refused(_))));
    assert!(matches!(ours.read(&[Read::Children("/theirs/controls".into())]).await, Err(Error::Unusable(_))));

    let stranger = zookeeper_client::Client::connect(&ensemble.hosts()).await.unwrap();
    for path in ["/daphnis", "/daphnis/ours", "/daphnis/ours/controls", "/daphnis/ours/shards/made"] {
        assert_eq!(stranger.get_data(path).await.unwrap_err(), zookeeper_client::Error::NoAuth, "{path}");
    }
    let wrong = options(ensemble.hosts(), &Secret::generate().unwrap()).connect().await.err().unwrap();
    assert!(wrong.to_string().contains("refused the secret"), "{wrong}");
}

#[tokio::test]
async fn a_namespace_that_is_created_again_has_another_secret_also_after_a_relock() {
    let ensemble = Ensemble::start(1).await.unwrap();
    let (secret, team) = (Secret::generate().unwrap(), name("team"));
    let cluster = options(ensemble.hosts(), &secret);
    let (first, second) = (cluster.connect().await.unwrap(), cluster.connect().await.unwrap());
    let joins = async |secret: Secret| {
        let options = ZooKeeperOptions { namespace: Some(team.clone()), ..options(ensemble.hosts(), &secret) };
        options.connect().await.is_ok()
    };
    let old = Namespace::open(&first, &team).await.unwrap().secret(&secret).await.unwrap();
    assert!(joins(old.clone()).await);

    Namespace::open(&second, &team).await.unwrap().remove().await.unwrap();
    assert_eq!(Namespace::list(&*first).await.unwrap(), []);
    let new = Namespace::open(&first, &team).await.unwrap().secret(&secret).await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            [joins(old.clone()).await, joins(new.clone()).await, joins(secret.clone()).await],
            [false, true, true]
        );
        cluster.relock().await.unwrap();
    }
}

#[tokio::test]
async fn a_root_that_is_open_to_all_is_refused() {
    let ensemble = Ensemble::start(1).await.unwrap();
    let stranger = zookeeper_client::Client::connect(&ensemble.hosts()).await.unwrap();
    let open = zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_all());
    stranger.create("/daphnis", br#"{"format":1}"#, &open).await.unwrap();
    let error = options(ensemble.hosts(), &Secret::generate().unwrap()).connect().await.err().unwrap();
    assert!(error.to_string().contains("open to others"), "{error}");
}
