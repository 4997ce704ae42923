//! Keeps events while no server takes them. Events go into the journal until it reaches its limit, then onto this
//! executor's disk until that reaches its limit, and then into counted ranges. Scheduling never waits for history.

mod backlog;
mod ranges;

use rustc_hash::FxHashMap;
use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use backlog::{Backlog, Gap};
use daphnis_engine::Job;
use daphnis_model::{
    journal::{Event, Subject, What},
    layout::NodeKey,
    name::{Name, Uid},
    run::RunId,
    time::WallTime,
    txn::{Found, Op, Rejection, Txn},
};
use futures_util::future::{BoxFuture, Either};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::Notify, time::sleep};

use crate::{Options, clock, session::CurrentSession};

/// The journal is measured again once this executor may have added the journal's limit divided by this number.
const MEASURES_PER_LIMIT: u64 = 64;
const EVENT_BYTES: u64 = 1024;
const PAUSE: Duration = Duration::from_millis(500);
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    session: CurrentSession,
    limit: u64,
    state: Mutex<State>,
    wake: Notify,
}

struct State {
    is_full: bool,
    /// Roughly this many bytes were written since the journal was last measured.
    unmeasured: u64,
    /// For each shard, this holds the current run and where its start event went. The end event follows the start, so
    /// that no run is left without an end.
    begun: FxHashMap<(Uid, u32), (RunId, Place)>,
    /// This counts the writes whose events go to the backlog once the write is stored.
    diverting: u32,
    backlog: Backlog,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Place {
    Journal,
    Disk,
    Ranges,
}

struct Diverted {
    event: Event,
    place: Place,
    /// A range that ends with this event would be continued by this fire.
    next_fire: Option<WallTime>,
}

impl Journal {
    pub fn open(folder: PathBuf, session: CurrentSession, options: &Options, size: Gauge) -> Result<Self> {
        let backlog = Backlog::open(folder, options.backlog_limit, size)?;
        let is_full = backlog.gap().is_some();
        let state = Mutex::new(State { is_full, unmeasured: 0, begun: FxHashMap::default(), diverting: 0, backlog });
        let shared = Shared { session, limit: options.journal_limit, state, wake: Notify::new() };
        let journal = Self(Arc::new(shared));
        tokio::spawn(journal.clone().tend());
        Ok(journal)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    /// Works like [`daphnis_store::Namespace::commit`], but the events may go through the backlog first.
    pub fn commit<'a, F: Fn(&Name) -> Option<&'a Job>>(
        &self,
        mut txn: Txn,
        job: F,
    ) -> BoxFuture<'static, Result<(), Rejection>> {
        let mut state = self.state();
        let mut diverted = Vec::new();
        for event in std::mem::take(&mut txn.events) {
            match state.place(&event) {
                Place::Journal => txn.events.push(event),
                place => {
                    diverted.push(Diverted { next_fire: next_fire(&event, job(event.subject.name())), event, place })
                }
            }
        }
        state.unmeasured += txn.events.len() as u64 * EVENT_BYTES;
        if state.unmeasured > self.0.limit / MEASURES_PER_LIMIT {
            self.0.wake.notify_one();
        }
        if diverted.is_empty() {
            return Box::pin(self.0.session.namespace().commit(txn));
        }
        state.diverting += 1;
        let witness = txn.ops.iter().find(|op| !op.data().is_empty()).cloned();
        let written = match txn == Txn::default() {
            true => Either::Left(std::future::ready(Ok(()))),
            false => Either::Right(self.0.session.namespace().commit(txn)),
        };
        let journal = self.clone();
        Box::pin(async move {
            let result = written.await;
            let is_stored = match (&result, witness) {
                (Err(Rejection::Unknown(_)), Some(write)) => journal.was_stored(&write).await,
                _ => Some(result.is_ok()),
            };
            let mut state = journal.state();
            state.diverting -= 1;
            match is_stored {
                Some(true) => diverted.into_iter().for_each(|diverted| state.backlog.add(diverted)),
                Some(false) => {}
                None => diverted.iter().for_each(|diverted| state.backlog.give_up(&diverted.event)),
            }
            result
        })
    }

    /// Returns whether `write` was stored, or `None` if somebody else has written the node since.
    async fn was_stored(&self, write: &Op) -> Option<bool> {
        match (self.0.session.namespace().read(&[write.node().clone()]).await.ok()?.pop()?, write) {
            (Found::Data(data, _), _) if data == write.data() => Some(true),
            (Found::Data(_, found), Op::Set(.., Some(version))) if found == *version => Some(false),
            (Found::Missing, Op::Create(..)) => Some(false),
            _ => None,
        }
    }

    /// Stores an event that belongs to no write. Storing such an event twice does no harm.
    pub fn note(&self, event: Event) {
        let journal = self.clone();
        tokio::spawn(async move {
            let txn = Txn { ops: Vec::new(), events: vec![event] };
            while journal.commit(txn.clone(), |_| None).await.is_err() {
                sleep(PAUSE).await;
            }
        });
    }

    fn about_me(&self, uid: Uid, at: WallTime, what: What) -> Event {
        Event { subject: Subject::Executor(self.0.session.me().name), uid, at, what }
    }

    pub fn announce(&self, what: What) {
        self.note(self.about_me(self.0.session.me().incarnation, clock::wall(), what));
    }

    /// Records that this executor is leaving on purpose, and saves on disk the events that the next executor has to
    /// send.
    pub async fn close(&self) {
        self.state().backlog.close();
        let left = self.about_me(self.0.session.me().incarnation, clock::wall(), What::Left {});
        _ = tokio::time::timeout(FAREWELL, self.hand_in(vec![left])).await;
    }

    async fn hand_in(&self, events: Vec<Event>) -> Result<(), Rejection> {
        self.0.session.namespace().commit(Txn { ops: Vec::new(), events }).await
    }

    async fn tend(self) {
        let mut announced = None;
        loop {
            let started = Instant::now();
            // An error is ignored, because the gap stays open and the next round tries again.
            _ = self.tend_once(&mut announced).await;
            // The pause grows with the time that the round took, because listing a long journal puts load on ZooKeeper.
            sleep((started.elapsed() * 4).clamp(PAUSE, 10 * PAUSE)).await;
            if self.state().backlog.gap().is_none() {
                self.0.wake.notified().await;
            }
        }
    }

    async fn tend_once(&self, announced: &mut Option<Uid>) -> Result<()> {
        let (namespace, limit) = (self.0.session.namespace(), &self.0.limit);
        let was_full = self.state().is_full;
        let stays_full = was_full && namespace.children(NodeKey::Servers).await?.is_empty();
        let mut bytes = if stays_full { *limit } else { namespace.journal_bytes().await? };
        let gap = {
            let mut state = self.state();
            (state.unmeasured, state.is_full) = (0, bytes >= if was_full { limit / 2 } else { *limit });
            if state.is_full && state.backlog.gap().is_none() {
                tracing::warn!("the journal is full, as no server takes it; outcomes now wait on this host's disk");
                state.backlog.open_gap(clock::wall());
            }
            state.backlog.gap()
        };
        let Some(Gap { uid, from, .. }) = gap else { return Ok(()) };
        if *announced != Some(uid) {
            self.hand_in(vec![self.about_me(uid, from, What::GapOpened {})]).await?;
            *announced = Some(uid);
        }
        while bytes < limit / 2 {
            let Some(events) = self.state().backlog.oldest()? else { return self.close_gap().await };
            bytes += events.len() as u64 * EVENT_BYTES / 2;
            self.hand_in(events).await?;
            self.state().backlog.remove_oldest();
        }
        Ok(())
    }

    async fn close_gap(&self) -> Result<()> {
        let gap = {
            let state = self.state();
            state.backlog.gap().filter(|_| state.diverting == 0)
        };
        let Some(Gap { uid, from, folded, dropped, interrupted }) = gap else { return Ok(()) };
        let closed = What::GapClosed { from, folded, dropped, interrupted };
        self.hand_in(vec![self.about_me(uid, clock::wall(), closed)]).await?;
        self.state().backlog.close_gap();
        tracing::info!("the outcomes that waited on disk are handed in");
        Ok(())
    }
}

impl State {
    fn place(&mut self, event: &Event) -> Place {
        let now = match self.is_full {
            false => Place::Journal,
            true if self.backlog.has_room() => Place::Disk,
            true => Place::Ranges,
        };
        let transition = match &event.what {
            What::Shard(transition) => transition,
            What::Accepted { .. } | What::Alarm { .. } => return now,
            _ => return Place::Journal,
        };
        let (shard, run) = ((event.uid, transition.shard), transition.run.id);
        let begun = self.begun.get(&shard).filter(|(begun, _)| *begun == run).map(|(_, place)| *place);
        // Another executor recorded the start of an attempt that this one finds lost. An ending that tells the lateness
        // is the attempt's only event.
        let is_inherited =
            transition.attempt.as_ref().is_some_and(|attempt| attempt.ended_at.is_some() && attempt.late.is_none());
        let place = match begun {
            Some(place) if place < now => place,
            None if is_inherited => Place::Journal,
            _ => now,
        };
        if !transition.state.is_final() {
            self.begun.insert(shard, (run, place));
        } else if begun.is_some() {
            self.begun.remove(&shard);
        }
        place
    }
}

fn next_fire(event: &Event, job: Option<&Job>) -> Option<WallTime> {
    let What::Shard(transition) = &event.what else { return None };
    let last = transition.stretch.map_or(transition.run.id.at, |stretch| stretch.last);
    let listed = job?.control.trigger(transition.run.source).and_then(|trigger| trigger.times.as_ref());
    listed.map_or_else(|| job?.definition(transition.run.revision)?.next_fire(last), |times| times.next(last))
}
