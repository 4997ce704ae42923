//! Counts how often a namespace has been deleted, so that a new one of the same name gets another secret.
//!
//! The count has to outlive the namespace. So it is kept beside the namespaces, where only the cluster's secret can
//! read it.

use daphnis_model::{
    encode,
    name::{Name, escape},
    txn::{Found, Life, Op, Version},
};

use crate::{Error, Read, Store, WriteError};

/// No namespace has this path, because `~` is escaped in the name of a namespace.
const FOLDER: &str = "/~generations";
/// A namespace that has never been deleted has no node for its count, and has this generation.
pub const FIRST_GENERATION: u32 = 1;

/// Returns where the last revisions of a deleted namespace's jobs are kept for its successor.
pub(crate) fn retired_path(name: &Name) -> String {
    format!("{}~retired", path(name))
}

pub(crate) fn path(name: &Name) -> String {
    format!("{FOLDER}/{}", escape(name))
}

/// Returns the generation of the namespace or, if there is none now, of the next one with this name.
pub async fn generation(store: &dyn Store, name: &Name) -> Result<u32, Error> {
    Ok(read(store, name).await?.0)
}

/// Raises the generation of a namespace that does not exist. The store may have lost its data, or an earlier release
/// may have deleted the namespace without counting that.
pub async fn raise_generation(store: &dyn Store, name: &Name, at_least: u32) -> Result<(), Error> {
    if generation(store, name).await? >= at_least {
        return Ok(());
    }
    let ops = change(store, name, |stored| stored.max(at_least)).await?;
    store.write(&ops).await.map(drop).map_err(|error| match error {
        WriteError::Conflict(_) => Error::Unavailable("the namespace changed meanwhile; try again".into()),
        other => Error::Unavailable(other.to_string()),
    })
}

/// Returns the operations that change the generation. They fail if another writer changes it first.
pub(crate) async fn change(store: &dyn Store, name: &Name, new: impl Fn(u32) -> u32) -> Result<Vec<Op<String>>, Error> {
    let (stored, version) = read(store, name).await?;
    let has_folder = matches!(store.read(&[Read::Data(FOLDER.into())]).await?.pop(), Some(Found::Data(..)));
    let folder = (!has_folder).then(|| Op::Create(FOLDER.into(), Vec::new(), Life::Lasting));
    let write = match version {
        Some(version) => Op::Set(path(name), encode(&new(stored)), Some(version)),
        None => Op::Create(path(name), encode(&new(stored)), Life::Lasting),
    };
    Ok(folder.into_iter().chain([write]).collect())
}

async fn read(store: &dyn Store, name: &Name) -> Result<(u32, Option<Version>), Error> {
    match store.read(&[Read::Data(path(name))]).await?.pop() {
        Some(Found::Data(data, version)) => Ok((decode(name, &data)?, Some(version))),
        _ => Ok((FIRST_GENERATION, None)),
    }
}

pub(crate) fn decode(name: &Name, data: &[u8]) -> Result<u32, Error> {
    daphnis_model::decode(data).map_err(|error| Error::Unusable(format!("cannot read {}: {error}", path(name))))
}
