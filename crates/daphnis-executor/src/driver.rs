//! The executor's one loop: it tells the engine what happened, and carries out its effects.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use daphnis_engine::node::{Effect, Exit, Halt, Input, Node};
use daphnis_model::{journal::What, layout::Key, logs::AttemptId, time::Span};
use daphnis_store::{Namespace, Watch};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, watch};

use crate::{
    Options, attempt, clock,
    echo::Echo,
    folder::Folder,
    join::Joined,
    journal::Journal,
    monitor::Monitor,
    process::{Keepers, Nursery},
    spool::Spool,
    warden::{Link, Order, Report, Reporter},
    worker::Workers,
};

/// Sleeping stops for neither a step of the wall clock nor a suspend, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

struct Driver {
    namespace: Namespace,
    journal: Journal,
    monitor: Monitor,
    warden: Reporter,
    attempts: Arc<attempt::Services>,
    /// Requests to the store. `None` if the session ended first.
    requests: FuturesUnordered<BoxFuture<'static, Option<Input>>>,
    watches: HashMap<Key, Watch>,
    halts: HashMap<AttemptId, watch::Sender<Option<Halt>>>,
    lease: watch::Sender<i64>,
}

pub async fn drive(
    options: &Options,
    joined: Joined,
    folder: &Folder,
    mut nursery: Nursery,
    mut link: Link,
    monitor: Monitor,
) -> Result<Exit> {
    let Joined { namespace, config } = joined;
    let (inputs, mut inbox) = mpsc::unbounded_channel();
    let spool = Spool::start(folder.spool.clone(), namespace.clone(), options).await?;
    let journal = Journal::open(folder.backlog.clone(), namespace.clone(), options, &config.me, monitor.backlog())?;
    journal.announce(What::Joined { session_timeout: config.member.session_timeout });
    let lease = watch::Sender::new(0);
    let keepers = Keepers::new(&nursery, lease.subscribe())?;
    let workers = Workers::new(keepers.clone(), namespace.clone(), options.name.clone(), folder.scratch.clone());
    let attempts = Arc::new(attempt::Services {
        namespace: options.namespace.clone(),
        executor: options.name.clone(),
        scratch: folder.scratch.clone(),
        keepers,
        workers: workers.clone(),
        spool: spool.clone(),
        journal: journal.clone(),
        echo: options.echo.then(Echo::start),
        inputs,
    });
    let store = namespace.store.clone();
    let mut driver = Driver {
        namespace,
        journal,
        monitor,
        warden: link.reporter(),
        attempts,
        requests: FuturesUnordered::new(),
        watches: HashMap::new(),
        halts: HashMap::new(),
        lease,
    };
    let mut node = Node::new(config);
    let mut session_ended = store.ended();
    let mut was_leader = false;
    let mut batch = Vec::new();

    let exit = loop {
        if let Some(exit) = node.advance(clock::now()).into_iter().find_map(|effect| driver.perform(effect, &node)) {
            break exit;
        }
        driver.monitor.look_at(&node, driver.halts.len());
        if node.is_leader() && !std::mem::replace(&mut was_leader, true) {
            tracing::info!("executor `{}` is the leader", options.name);
        }
        let sleep = Span(node.sleep_for(clock::now())).duration().min(LONGEST_SLEEP);
        tokio::select! {
            _ = inbox.recv_many(&mut batch, usize::MAX) => {}
            Some(answer) = driver.requests.next() => batch.extend(answer),
            order = link.next_order() => batch.push(announce(order, driver.halts.len())),
            () = tokio::time::sleep(sleep) => {}
            () = &mut session_ended => break Exit::Expelled,
            () = nursery.exited() => bail!("the process that starts attempts has died"),
        }
        while let Some(Some(answer)) = driver.requests.next().now_or_never() {
            batch.extend(answer);
        }
        let now = clock::now();
        for input in batch.drain(..) {
            if let Input::Ended(id, _) = &input {
                driver.halts.remove(id);
            }
            node.handle(input, now);
        }
    };

    if exit == Exit::Expelled {
        // The keepers and the warden kill whatever still runs. Only then may the warden free the shards.
        tracing::warn!("the session with the store is lost; starting afresh");
    } else {
        // Requests in flight hold the session open.
        driver.requests.clear();
        driver.journal.close().await;
        store.close().await;
        tokio::join!(workers.shut_down(), spool.flush());
    }
    Ok(exit)
}

fn announce(order: Order, running: usize) -> Input {
    match order {
        Order::Drain => {
            if running > 0 {
                tracing::info!("draining: waiting for {running} running attempts. Signal again to end them at once");
            } else {
                tracing::info!("leaving the fleet");
            }
            Input::Drain
        }
        Order::Quit => Input::Quit,
    }
}

impl Driver {
    fn perform(&mut self, effect: Effect, node: &Node) -> Option<Exit> {
        match effect {
            Effect::Read(keys) => {
                let namespace = self.namespace.clone();
                self.requests.push(Box::pin(async move {
                    let answers = namespace.read(&keys).await;
                    if let Err(error @ daphnis_store::Error::Unusable(_)) = &answers {
                        tracing::error!("{error}");
                        // Without answers the engine is blind, so this incarnation has to end.
                        std::process::exit(1);
                    }
                    answers.ok().map(Input::Read)
                }));
            }
            Effect::Commit(id, txn) => {
                let observe = self.monitor.on_write(&txn.events);
                let written = self.journal.commit(txn, |name| node.job(name));
                self.requests.push(Box::pin(written.map(move |result| {
                    observe(&result);
                    Some(Input::Committed(id, result))
                })));
            }
            Effect::Renew(txn) => {
                let namespace = self.namespace.clone();
                self.requests.push(Box::pin(async move {
                    let written = namespace.write_now(txn.ops).await;
                    Some(Input::Renewed(written.map(|written| written.time.unwrap_or(clock::now().wall))))
                }));
            }
            Effect::Watch(key) => {
                let inputs = self.attempts.inputs.clone();
                let watch = self.namespace.watch(&key, move |key| _ = inputs.send(Input::Changed(key)));
                self.watches.insert(key, watch);
            }
            Effect::Unwatch(key) => _ = self.watches.remove(&key),
            Effect::Start(launch) => {
                let (halt, halts) = watch::channel(None);
                self.halts.insert(launch.id, halt);
                tokio::spawn(attempt::run(self.attempts.clone(), launch, halts));
            }
            Effect::Halt(id, halt) => _ = self.halts.get(&id).map(|halts| halts.send_replace(Some(halt))),
            Effect::Deadlines { attempts, executor } => {
                self.lease.send_replace(attempts);
                self.warden.send(Report::Deadline(executor));
            }
            Effect::Handlers(job, state) => self.attempts.workers.set_job(job, state),
            Effect::Notice(notice) => tracing::warn!("{notice}"),
            Effect::Exit(exit) => return Some(exit),
        }
        None
    }
}
