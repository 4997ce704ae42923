//! These writes are made on behalf of a dead executor, by its supervisor, its successor on the host, or an admin.

use std::time::Duration;

use daphnis_model::{
    encode,
    fleet::{MemberId, NameHold},
    layout::NodeKey,
    name::Uid,
    record::Record,
    txn::{Op, Rejection},
};
use futures_util::future::join_all;

use crate::{Error, Namespace};

/// A living executor renews its lease at least every 2 s.
const RENEWAL_WAIT: Duration = Duration::from_secs(3);
const RENEWAL_POLL: Duration = Duration::from_millis(200);

impl Namespace {
    /// Returns the registered executors.
    pub async fn members(&self) -> Result<Vec<MemberId>, Error> {
        let keys = self.children(NodeKey::Members).await?.into_iter();
        Ok(keys.filter_map(|key| if let NodeKey::Member(id) = key { Some(id) } else { None }).collect())
    }

    /// Lets `amend` change the records of these jobs and record indexes. If somebody else writes a record between the
    /// read and the write, that record is read again.
    pub async fn amend_records(
        &self,
        mut shards: Vec<(Uid, u32)>,
        amend: impl Fn((Uid, u32), &mut Record),
    ) -> Result<(), Error> {
        while !shards.is_empty() {
            let keys: Vec<NodeKey> =
                shards.iter().map(|(job, record_index)| NodeKey::Record(*job, *record_index)).collect();
            let (mut amended, mut writes) = (Vec::new(), Vec::new());
            for (shard, found) in shards.drain(..).zip(self.get_all::<Record>(&keys).await?) {
                let Some((stored, version)) = found else { continue };
                let mut record = stored.clone();
                amend(shard, &mut record);
                if record != stored {
                    let write = Op::Set(NodeKey::Record(shard.0, shard.1), encode(&record), Some(version));
                    amended.push(shard);
                    writes.push(self.commit(vec![write].into()));
                }
            }
            for (shard, result) in amended.into_iter().zip(join_all(writes).await) {
                match result {
                    Ok(()) => {}
                    Err(Rejection::Conflict(_) | Rejection::Unknown(_)) => shards.push(shard),
                    Err(Rejection::Refused(reason)) => return Err(Error::Unavailable(reason)),
                }
            }
        }
        Ok(())
    }

    /// Deletes a dead executor's ephemeral nodes, so that its shards need not wait for its session to expire.
    pub async fn evict(&self, member: &MemberId) -> Result<(), Error> {
        // The two nodes are created and deleted together. So while the member exists, the name belongs to that member.
        let nodes = [NodeKey::Member(member.clone()), NodeKey::NameHold(member.name.clone())];
        match self.write_now(nodes.map(|key| Op::Delete(key, None)).into()).await {
            Ok(_) | Err(Rejection::Conflict(_)) => Ok(()),
            Err(Rejection::Unknown(reason) | Rejection::Refused(reason)) => Err(Error::Unavailable(reason)),
        }
    }

    /// Watches the member's lease for a few seconds. Returns true if it is renewed, which proves that the member is
    /// alive.
    pub async fn is_renewing(&self, member: &MemberId) -> Result<bool, Error> {
        let renewals = async || {
            let hold = self.get::<NameHold>(NodeKey::NameHold(member.name.clone())).await?;
            Ok::<_, Error>(hold.filter(|(hold, _)| hold.incarnation == member.incarnation).map(|(_, version)| version))
        };
        let (started, Some(first)) = (tokio::time::Instant::now(), renewals().await?) else { return Ok(false) };
        while started.elapsed() < RENEWAL_WAIT {
            tokio::time::sleep(RENEWAL_POLL).await;
            match renewals().await? {
                Some(version) if version == first => {}
                later => return Ok(later.is_some()),
            }
        }
        Ok(false)
    }
}
