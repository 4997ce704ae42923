//! The executor's one loop: it tells the engine what happened, and carries out its effects.

use rustc_hash::FxHashMap;
use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use daphnis_engine::executor::{Config, Effect, Exit, Halt, Input, StateMachine};
use daphnis_model::{
    journal::What,
    layout::NodeKey,
    logs::AttemptId,
    name::Uid,
    time::{Millis, Monotonic, SECOND, Span},
};
use daphnis_process::{ForkServer, Keepers};
use daphnis_store::{Namespace, Watch};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use tokio::sync::{mpsc, watch};

use crate::{
    attempt, clock,
    echo::Echo,
    folder::Folder,
    health::Health,
    join::Joiner,
    journal::Journal,
    monitor::Monitor,
    recovery::{Entry, Remains},
    scratch,
    scratch::Scratch,
    session::{CurrentSession, Joined},
    spool::{Spool, Uploader},
    supervisor,
    supervisor::{Link, Report, Shutdown},
    worker::Workers,
};

/// Neither a step of the wall clock nor a suspend ends a sleep early, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// The supervisor takes an executor that has not exited in this time to be frozen.
const EXIT_TIME: Millis = 30 * SECOND;

/// The process sets these things up before it first joins.
pub struct Host {
    pub id: Uid,
    pub folder: Folder,
    pub fork_server: ForkServer,
    pub link: Link,
    pub monitor: Monitor,
    pub predecessors: Vec<Remains>,
}

struct Driver<'a> {
    joiner: Joiner<'a>,
    session: watch::Sender<Joined>,
    /// This is `None` between two sessions. The engine later repeats every request that it made of the store in that
    /// time.
    namespace: Option<Namespace>,
    session_end: Option<BoxFuture<'static, ()>>,
    rejoining: Option<BoxFuture<'a, Result<Joined>>>,
    monitor: Monitor,
    attempts: Arc<attempt::Services>,
    /// These requests to the store are in flight. A request gives `None` if the session ended first, and an error if
    /// this process cannot go on.
    requests: FuturesUnordered<BoxFuture<'static, Result<Option<Input>>>>,
    watches: FxHashMap<NodeKey, Watch>,
    halts: FxHashMap<AttemptId, watch::Sender<Option<Halt>>>,
    lease: watch::Sender<Monotonic>,
}

pub async fn drive(joiner: Joiner<'_>, joined: Joined, config: Config, host: Host) -> Result<Exit> {
    let (options, Host { id, folder, mut fork_server, mut link, monitor, predecessors }) = (joiner.options, host);
    let (inputs, mut inbox) = mpsc::unbounded_channel();
    let (sessions, lease) = (watch::Sender::new(joined.clone()), watch::Sender::new(Monotonic(0)));
    let session = CurrentSession(sessions.subscribe());
    for remains in predecessors {
        tokio::spawn(remains.outwait_survivors(session.clone()));
    }
    let (start_folder, scratch) = (supervisor::start_folder(), Scratch::new(folder.scratch(), id));
    let recorder = joiner.recorder.clone();
    let keepers = Keepers::new(&fork_server, lease.subscribe(), move |event| recorder.record(event.into()))?;
    let attempts = Arc::new(attempt::Services {
        namespace: options.namespace.clone(),
        executor: options.name.clone(),
        workers: Workers::new(keepers.clone(), session.clone(), start_folder.clone(), scratch.clone(), inputs.clone()),
        spool: Spool::start(folder.spool(), Uploader::new(session.clone(), options.authorities.clone()))?,
        upstream: attempt::upstream::Upstream::new(session.clone()),
        journal: Journal::open(folder.backlog(), session, options, monitor.backlog())?,
        health: Health::start(folder, config.member.unhealthy.clone(), inputs.clone()),
        recorder: joiner.recorder.clone(),
        echo: options.echo.then(Echo::start),
        start_folder,
        scratch,
        keepers,
        inputs,
    });
    let mut driver = Driver {
        joiner,
        session: sessions,
        namespace: None,
        session_end: None,
        rejoining: None,
        monitor,
        attempts,
        requests: FuturesUnordered::new(),
        watches: FxHashMap::default(),
        halts: FxHashMap::default(),
        lease,
    };
    driver.begin_session(joined);
    let mut machine = StateMachine::new(config);
    let mut was_leader = false;
    let mut batch = Vec::new();

    let exit = loop {
        if let Some(exit) =
            machine.advance(clock::now()).into_iter().find_map(|effect| driver.perform(effect, &machine))
        {
            break exit;
        }
        driver.monitor.observe(&machine, driver.halts.len());
        if !std::mem::replace(&mut was_leader, machine.is_leader()) && machine.is_leader() {
            tracing::info!("executor `{}` is the leader", options.name);
        }
        let sleep = Span(machine.sleep_for(clock::now())).duration().min(LONGEST_SLEEP);
        tokio::select! {
            _ = inbox.recv_many(&mut batch, usize::MAX) => {}
            Some(answer) = driver.requests.next() => batch.extend(answer?),
            shutdown = link.next_shutdown() => batch.push(announce(shutdown, driver.halts.len(), machine.is_at_rest())),
            () = pause(sleep) => {}
            Some(()) = OptionFuture::from(driver.session_end.as_mut()) => driver.end_session(&machine),
            Some(joined) = OptionFuture::from(driver.rejoining.as_mut()) => {
                let joined = joined?;
                batch.push(Input::Rejoined(joined.registration.clone()));
                driver.begin_session(joined);
            }
            () = fork_server.exited() => bail!("the process that starts attempts has died"),
        }
        while let Some(Some(answer)) = driver.requests.next().now_or_never() {
            batch.extend(answer?);
        }
        batch.extend(
            driver.namespace.as_ref().and_then(|namespace| namespace.store.connected_at()).map(Input::Connected),
        );
        let now = clock::now();
        for input in batch.drain(..) {
            if let Input::Ended(id, _) = &input {
                driver.halts.remove(id);
            }
            machine.handle(input, now);
        }
    };

    if exit == Exit::Expelled {
        // The keepers and the supervisor kill whatever still runs. Only then may the supervisor free the shards.
        tracing::error!("this executor was declared dead, and one of its attempts has been given to another");
        return Ok(exit);
    }
    // The supervisor gets a later deadline, because the steps below may wait for an unreachable store. That is safe, as
    // no attempt is left for the lease to guard.
    joiner.supervisor.send(Report::Deadline(clock::monotonic() + EXIT_TIME));
    // Requests in flight are dropped, because they would hold the session open.
    driver.requests.clear();
    driver.session_end = None;
    let attempt::Services { journal, workers, spool, .. } = &*driver.attempts;
    journal.close().await;
    // If the engine is not at rest, the supervisor stores the remaining outcomes and then ends the session.
    if machine.is_at_rest() {
        let store = driver.session.borrow().namespace.store.clone();
        store.close().await;
    }
    tokio::join!(workers.shut_down(), spool.flush());
    scratch::remove_folders_of(id);
    Ok(exit)
}

async fn pause(length: Duration) {
    // A sleep of no length would still wait for the timer's next millisecond.
    if length.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(length).await }
}

fn announce(shutdown: Shutdown, running: usize, is_at_rest: bool) -> Input {
    match shutdown {
        Shutdown::Drain => {
            if running > 0 {
                tracing::info!("draining: waiting for {running} running attempts. Signal again to end them at once");
            } else if !is_at_rest {
                tracing::info!(
                    "leaving once ZooKeeper has taken the last outcomes. Signal again to leave without that"
                );
            } else {
                tracing::info!("leaving the fleet");
            }
            Input::Drain
        }
        Shutdown::Quit => Input::Quit,
    }
}

impl Driver<'_> {
    fn begin_session(&mut self, joined: Joined) {
        let (store, session_timeout) = (joined.namespace.store.clone(), joined.registration.session_timeout);
        let following = self.joiner.progress.clone().follow(joined.namespace.clone());
        self.session_end = Some(Box::pin(async move {
            tokio::select! {
                () = store.ended() => {}
                () = following => {}
            }
        }));
        (self.namespace, self.rejoining) = (Some(joined.namespace.clone()), None);
        self.monitor.admit(&joined.secret);
        self.session.send_replace(joined);
        self.attempts.journal.announce(What::Joined { session_timeout });
    }

    /// The driver calls this when the session has expired, or the executor's nodes are gone from it. Attempts keep
    /// running for as long as they are allowed to.
    fn end_session(&mut self, machine: &StateMachine) {
        let Some(ended) = self.namespace.take() else { return };
        tracing::warn!("the session with the store is lost; joining again");
        self.watches.clear();
        // The requests have to finish, because the journal and the monitor count them. Their answers are no longer
        // needed.
        tokio::spawn(std::mem::take(&mut self.requests).count());
        let (joiner, member) = (self.joiner, machine.member().clone());
        self.session_end = None;
        self.rejoining = Some(Box::pin(async move {
            ended.store.close().await;
            joiner.join(&member, &mut []).await
        }));
    }

    fn perform(&mut self, effect: Effect, machine: &StateMachine) -> Option<Exit> {
        match effect {
            Effect::Read(keys) => {
                let namespace = self.namespace.clone()?;
                self.requests.push(Box::pin(async move {
                    match namespace.read(&keys).await {
                        Err(error @ daphnis_store::Error::Unusable(_)) => Err(error.into()),
                        answers => Ok(answers.ok().map(Input::Read)),
                    }
                }));
            }
            Effect::Commit(id, txn) => {
                self.namespace.as_ref()?;
                let observe = self.monitor.on_write(&txn.events);
                let written = self.attempts.journal.commit(txn, |name| machine.job(name));
                self.requests.push(Box::pin(written.map(move |result| {
                    observe(&result);
                    Ok(Some(Input::Committed(id, result)))
                })));
            }
            Effect::Renew(txn) => {
                let namespace = self.namespace.clone()?;
                self.requests.push(Box::pin(async move {
                    let written = namespace.write_now(txn.ops).await;
                    Ok(Some(Input::Renewed(written.map(|written| written.time.unwrap_or(clock::wall())))))
                }));
            }
            Effect::Watch(key) => {
                let inputs = self.attempts.inputs.clone();
                let watch = self.namespace.as_ref()?.watch(&key, move |key| _ = inputs.send(Input::Changed(key)));
                self.watches.insert(key, watch);
            }
            Effect::Unwatch(key) => _ = self.watches.remove(&key),
            Effect::Rejoin => self.end_session(machine),
            Effect::Keep(note) => self.joiner.recorder.record(Entry::Note(note)),
            Effect::Start(launch) => {
                let (halt, halts) = watch::channel(None);
                self.halts.insert(launch.id, halt);
                tokio::spawn(attempt::run(self.attempts.clone(), launch, halts));
            }
            Effect::Halt(id, halt) => _ = self.halts.get(&id).map(|halts| halts.send_replace(Some(halt))),
            Effect::Deadlines { attempts, executor } => {
                self.lease.send_if_modified(|lease| std::mem::replace(lease, attempts) != attempts);
                self.joiner.supervisor.send(Report::Deadline(executor));
            }
            Effect::Handlers(job, state) => self.attempts.workers.set_job(job, state),
            Effect::Notice(notice) => tracing::warn!("{}", crate::notice::describe(&notice)),
            Effect::Harm(fault) => crate::drill::inject(&fault, self.joiner),
            Effect::Exit(exit) => return Some(exit),
        }
        None
    }
}
