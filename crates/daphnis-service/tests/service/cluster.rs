//! Servers that share a store and a database, and an executor that a test steps by hand.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use daphnis_engine::{
    eligibility::Fleet,
    shard::{self, Ending, Fate, Progress, Room, Situation, Verdict},
};
use daphnis_model::{
    access::Role,
    api::{Accepted, Apply, Change},
    cause::Reason,
    encode,
    fleet::{Member, MemberId},
    layout::NodeKey,
    level::Level,
    name::Name,
    run::RunId,
    time::{DAY, MINUTE, SECOND, Span, WallTime},
    txn::{Life, Op},
};
use daphnis_service::{
    AlertOptions, Command, FromReply, NamespaceHandle, Operation, Options, Principal, Result, Retention, Service,
};
use daphnis_store::{Connector, Embedded, Namespace, Secret, new_uid};
use serde_json::Value;
use tempfile::TempDir;

/// This is 2026-10-20T12:00:00Z.
pub const START: WallTime = WallTime(1_792_497_600_000);

pub struct Cluster {
    pub service: Service,
    pub secret: Secret,
    store: Arc<Embedded>,
    folder: TempDir,
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// This principal has no token, as one from single sign-on would not.
pub fn person(role: Role, namespace: Option<&str>) -> Principal {
    let (name, namespace) = (format!("{role}@example.org"), namespace.map(name));
    Principal::new(name, vec![daphnis_service::Grant { role, namespace }], Ipv4Addr::LOCALHOST.into()).unwrap()
}

pub fn admin() -> Principal {
    person(Role::Admin, None)
}

pub fn jobs(jobs: Value) -> Apply {
    Apply { jobs: serde_json::from_value(jobs).unwrap(), ..Apply::default() }
}

pub fn in_team(operation: Operation) -> Command {
    Command::InNamespace(name("team"), operation)
}

/// Asks once a second of the paused clock, for up to ten minutes.
pub async fn until<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..600 {
        if let Some(answer) = ask().await {
            return answer;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    panic!("waited in vain for {what}")
}

async fn start_server(store: &Arc<Embedded>, secret: &Secret, folder: &TempDir) -> Service {
    let options = Options {
        connector: store.clone(),
        secret: secret.clone(),
        url: "http://127.0.0.1".into(),
        data_dir: folder.path().into(),
        database: None,
        admin_token_file: None,
        oidc: None,
        authorities: Default::default(),
        certificates: Default::default(),
        rate_limit: 100.try_into().unwrap(),
        retention: Retention { age: Span(DAY), bytes: u64::MAX },
        catalog_limit: u64::MAX,
        alerts: AlertOptions {
            allows_loopback: false,
            secrets_dir: None,
            smtp: None,
            public_url: None,
            repeat: Span(15 * MINUTE),
            grace: Span(30 * SECOND),
        },
        sign_in_code: None,
    };
    let service = Service::open(options).await.unwrap();
    let running = service.clone();
    tokio::spawn(async move { running.run().await });
    service
}

impl Cluster {
    /// Starts one server, and creates the namespace `team`.
    pub async fn start() -> Self {
        daphnis_clock::testing::start_at(START);
        let (folder, secret) = (tempfile::tempdir().unwrap(), Secret::generate().unwrap());
        let store = Arc::new(Embedded::open(&folder.path().join("store.redb")).unwrap());
        let cluster = Self { service: start_server(&store, &secret, &folder).await, secret, store, folder };
        cluster.service.execute::<()>(&admin(), Command::CreateNamespace(name("team"))).await.unwrap();
        cluster
    }

    pub async fn second_server(&self) -> Service {
        start_server(&self.store, &self.secret, &self.folder).await
    }

    pub async fn team(&self) -> NamespaceHandle {
        self.service.namespace(&admin(), &name("team")).await.unwrap()
    }

    pub async fn execute<T: FromReply>(&self, operation: Operation) -> Result<T> {
        self.service.execute(&admin(), in_team(operation)).await
    }

    pub async fn apply(&self, definitions: Value) -> Vec<Change> {
        self.execute(Operation::Apply(jobs(definitions))).await.unwrap()
    }

    pub async fn trigger(&self, job: &str) -> RunId {
        self.execute::<Accepted>(Operation::Trigger { job: name(job), request: Default::default() }).await.unwrap().run
    }

    pub async fn delete(&self, job: &str, if_revision: Option<u32>) -> Result<Change> {
        self.execute(Operation::DeleteJob { job: name(job), if_revision }).await
    }

    /// Opens a session of the test's own with the store.
    pub async fn store(&self) -> Namespace {
        Namespace::open(&self.store.connect().await.unwrap(), &name("team")).await.unwrap()
    }

    pub async fn executor(&self) -> Executor {
        let (namespace, id) =
            (self.store().await, MemberId { sequence: 1, name: name("host"), incarnation: new_uid() });
        let member = encode(&Member { level: Level::OWN, slots: 8, ..Member::default() });
        namespace.write_now(vec![Op::Create(NodeKey::Member(id.clone()), member, Life::Ephemeral)]).await.unwrap();
        Executor { namespace, id }
    }
}

pub struct Executor {
    pub namespace: Namespace,
    id: MemberId,
}

impl Executor {
    /// Starts whatever is due on a shard. With an exit status, it first ends the shard's attempt.
    pub async fn step(&self, job: &str, record_index: u32, exit_code: Option<i32>) {
        let job = self.namespace.load_jobs(vec![name(job)], |_| None).await.unwrap().pop_first().unwrap().1;
        let (record, version) = self.namespace.snapshot(&job).await.unwrap().records.swap_remove(record_index as usize);
        let (now, progress) = (daphnis_clock::wall(), Progress::default());
        let ending = exit_code.map(|status| Ending {
            usage: None,
            list: None,
            at: now,
            verdict: if status == 0 { Verdict::Succeeded } else { Verdict::Failed },
            exit_code,
            message: (status != 0).then_some(Reason::ExitStatus { status }),
            log_bytes: 0,
            shared_worker_died: false,
            output: None,
        });
        let situation = Situation {
            may_claim_early: false,
            job: &job,
            record_index,
            now,
            owned_since: Some(START),
            claimer: Some(&self.id),
            room: Room { ordinary: true, failover: true },
            fate: ending.as_ref().map_or(Fate::Alive(&progress), |ending| Fate::Ended(&progress, ending)),
            session_timeout: None,
            is_unhealthy: false,
            is_overloaded: false,
            is_paused: false,
            fleet: Some(&Fleet::default()),
            granted: None,
            listing: None,
        };
        self.namespace.commit(shard::step(&record, &situation).txn(&job, record_index, version)).await.unwrap();
    }

    /// Runs what is due on each shard, with these exit statuses.
    pub async fn run(&self, job: &str, statuses: &[i32]) {
        for (record_index, status) in (0..).zip(statuses) {
            self.step(job, record_index, None).await;
            self.step(job, record_index, Some(*status)).await;
        }
    }

    pub async fn vanish(self) {
        self.namespace.store.close().await;
    }
}
