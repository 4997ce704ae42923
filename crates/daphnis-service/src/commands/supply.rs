//! Copies from history into the store what an order needs of its chain. From then on, the order needs no server.

use std::collections::{BTreeMap, btree_map::Entry};

use daphnis_engine::{
    Job,
    chain::tally,
    plan::{
        PastRun, PastShard, Revision,
        chain::{self, Found, Order, Supplies},
    },
};
use daphnis_model::{
    api::Follower,
    chain::{Outputs, ShardResult, UpstreamRun},
    explanation::Note,
    keys::{LISTING, List, NewList},
    layout::NodeKey,
    limits::HELD_OUTPUT_BYTES,
    name::Uid,
    rendered::Rendered,
    run::RunId,
    time::WallTime,
    txn::{Found as Stored, Life, Op},
};
use daphnis_store::new_uid;

use crate::{
    Error, Result,
    namespace::{chain::Chain, service::NamespaceService},
};

/// What the chain adds to an order, and what to tell the user about it.
pub struct Supplied {
    pub supplies: Supplies,
    pub followers: Vec<Follower>,
    pub note: Option<Rendered<Note>>,
}

/// Gathers the pages of one command. Nothing is written until all are known to be within the limit.
pub struct Supplier<'a> {
    namespace: &'a NamespaceService,
    chain: &'a Chain,
    revisions: BTreeMap<Uid, Vec<Revision>>,
    pages: Vec<Op>,
    bytes: u64,
    carried: BTreeMap<WallTime, Outputs>,
    list: Option<List>,
}

impl<'a> Supplier<'a> {
    pub fn new(namespace: &'a NamespaceService, chain: &'a Chain) -> Self {
        Self {
            namespace,
            chain,
            revisions: BTreeMap::new(),
            pages: Vec::new(),
            bytes: 0,
            carried: BTreeMap::new(),
            list: None,
        }
    }

    async fn paginate(&mut self, job: &Job, shards: Vec<(&PastRun, &PastShard)>) -> Result<Outputs> {
        let (database, uid) = (&self.namespace.database, job.control.uid);
        let revisions = match self.revisions.entry(uid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => entry.insert(database.revisions(self.namespace.name(), uid).await?),
        };
        let spec = |run: &PastRun| {
            revisions.iter().find(|then| then.number == run.revision).map_or(&*job.spec, |then| &then.spec)
        };
        let results: Vec<ShardResult> = shards
            .into_iter()
            .filter(|(_, shard)| shard.shard != LISTING)
            .map(|(run, shard)| run.result(shard, spec(run)))
            .collect();
        let (outputs, pages) = tally::paginate(new_uid(), &results);
        self.bytes += pages.iter().map(|page| page.data().len() as u64).sum::<u64>();
        self.pages.extend(pages);
        if self.bytes > HELD_OUTPUT_BYTES {
            return Err(Error::invalid(
                "the runs need more outputs from history than the limit of 64 MiB; split the range",
            ));
        }
        Ok(outputs)
    }

    /// Adds the results of the shards that an order for `at` leaves out because they have succeeded.
    pub async fn carry(&mut self, job: &Job, at: WallTime, done: Vec<(&PastRun, &PastShard)>) -> Result<()> {
        if job.control.has_dependants && !done.is_empty() {
            let outputs = self.paginate(job, done).await?;
            self.carried.insert(at, outputs);
        }
        Ok(())
    }

    /// Adds the keys of the run.
    pub fn give(&mut self, list: &NewList) {
        let id = new_uid();
        let pages = (0..).zip(&list.pages);
        self.pages
            .extend(pages.map(|(page, data)| Op::Create(NodeKey::Outputs(id, page), data.clone(), Life::Lasting)));
        self.list = Some(list.stored(Some(id)));
    }

    async fn fetch(&mut self, job: Option<&Job>, at: WallTime, wanted: Option<RunId>) -> Result<UpstreamRun> {
        let Some(job) = job else { return Ok(UpstreamRun::unknown(at)) };
        let same_time = self.namespace.same_time(job, &self.chain.graph, at).await?;
        let Some(run) = same_time.whole_success(wanted) else { return Ok(UpstreamRun::unknown(at)) };
        let outputs = self.paginate(job, same_time.done(run).into_values().collect()).await?;
        Ok(UpstreamRun { run: run.id, shards: run.result_count(), outputs: vec![outputs] })
    }

    async fn find(&mut self, plan: &chain::Plan) -> Result<Found> {
        let (mut found, mut fetched) = (Found::new(), BTreeMap::new());
        for (need, at) in self.namespace.locate(&self.chain.graph, plan.needs()).await? {
            let key = (need.job.clone(), at, need.run);
            if !fetched.contains_key(&key) {
                fetched.insert(key.clone(), self.fetch(self.chain.job(&need.job), at, need.run).await?);
            }
            found.extend(fetched.get(&key).cloned().map(|result| (need, result)));
        }
        Ok(found)
    }

    /// Stores the pages, and prepares the jobs below. Without `has_history`, upstream results are left unknown.
    pub async fn supply(mut self, order: &Order<'_>, has_history: bool) -> Result<Supplied> {
        let (namespace, Chain { graph, .. }) = (self.namespace, self.chain);
        let plan = chain::plan(graph, |name| self.chain.job(name), order)?;
        let found = if has_history { self.find(&plan).await? } else { Found::new() };
        let lacking = if has_history { plan.lacking(&found) } else { Vec::new() };
        for page in std::mem::take(&mut self.pages) {
            store_page(namespace, page).await?;
        }
        for preparation in &plan.preparations {
            namespace.edit(&preparation.job, |edit| preparation.place(edit, &found)).await?;
        }
        let supplies = plan.supplies(graph, &order.job.name, has_history.then_some(&found));
        let mut note: Option<Rendered<Note>> = (!lacking.is_empty()).then(|| Note::StartsWithout(lacking).into());
        note.iter_mut().for_each(|note| note.show_times_in(&graph.zone(&order.job.name)));
        Ok(Supplied {
            supplies: Supplies { carried: self.carried, list: self.list, ..supplies },
            followers: plan.followers(|need| found.contains_key(need)),
            note,
        })
    }
}

/// The id of the page is new, so if the page exists after a lost reply, it is this one.
async fn store_page(namespace: &NamespaceService, page: Op) -> Result<()> {
    let key: [NodeKey; 1] = [page.node().clone()];
    while !namespace.try_commit(vec![page.clone()]).await?
        && namespace.store.read(&key).await?.pop() == Some(Stored::Missing)
    {}
    Ok(())
}
