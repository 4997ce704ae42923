//! The server's session with the store, renewed whenever it ends, and the namespaces open on it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use daphnis_model::{
    encode,
    fleet::Server,
    layout::{NodeKey, escape},
    name::{Name, Uid},
    txn::{Life, Op, Rejection},
};
use daphnis_store::{Connector, Error as StoreError, Namespace, Store, new_uid};
use tokio::sync::{Mutex, Notify, watch};

use crate::{
    Common,
    error::{Error, Result},
    space::NamespaceService,
};

const RETRY: Duration = Duration::from_millis(200);
/// A request waits this long for a session that is being opened.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Cluster {
    connector: Arc<dyn Connector>,
    common: Arc<Common>,
    advert: Server,
    /// The session, or why there is none.
    session: watch::Sender<std::result::Result<Arc<StoreSession>, String>>,
}

struct StoreSession {
    store: Arc<dyn Store>,
    uid: Uid,
    spaces: Mutex<BTreeMap<Name, Arc<NamespaceService>>>,
}

impl Cluster {
    pub fn new(connector: Arc<dyn Connector>, common: Arc<Common>, advert: Server) -> Self {
        Self { connector, common, advert, session: watch::Sender::new(Err("the server is starting".into())) }
    }

    /// Returns only with a fault in the set-up, found before any session worked.
    pub async fn keep_connected(&self) -> StoreError {
        let (mut has_worked, mut reported) = (false, String::new());
        loop {
            let error = match self.connector.connect().await {
                Ok(store) => {
                    let session =
                        Arc::new(StoreSession { store: store.clone(), uid: new_uid(), spaces: Mutex::default() });
                    let error = tokio::select! {
                        Err(error) = self.follow_namespaces(&session) => error,
                        () = store.ended() => StoreError::Ended,
                    };
                    if self.session.send_replace(Err(error.to_string())).is_ok() {
                        (has_worked, reported) = (true, String::new());
                    }
                    store.close().await;
                    error
                }
                Err(error) => error,
            };
            if matches!(error, StoreError::Unusable(_)) && !has_worked {
                return error;
            }
            _ = self.session.send_replace(Err(error.to_string()));
            if reported != error.to_string() {
                reported = error.to_string();
                tracing::warn!("not ready: {error}. Trying again until that passes");
            }
            // Two servers that turned each other away must not keep coming back together.
            tokio::time::sleep(RETRY + RETRY * u32::from(new_uid().0 as u8) / 256).await;
        }
    }

    async fn follow_namespaces(&self, session: &Arc<StoreSession>) -> std::result::Result<(), StoreError> {
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let _watch = session.store.watch(String::new(), false, Box::new(move |_| notify.notify_one()));
        self.open_or_report(session, &Name::default_namespace(), true).await?;
        loop {
            changed.notified().await;
            let names = match Namespace::list(&*session.store).await {
                // The watch reports again once the connection is back.
                Err(StoreError::Unavailable(_)) => continue,
                names => names?,
            };
            self.forget_deleted(session).await?;
            for name in names {
                self.open_or_report(session, &name, false).await?;
            }
            if self.session.send_replace(Ok(session.clone())).is_err() {
                tracing::info!("serving on {}", self.advert.url);
            }
        }
    }

    /// Whoever has a namespace's secret can ruin that one, which must not keep the others from being served.
    async fn open_or_report(
        &self,
        session: &StoreSession,
        name: &Name,
        create: bool,
    ) -> std::result::Result<(), StoreError> {
        match self.open(session, name, create).await {
            Err(StoreError::Unusable(problem)) => tracing::error!("namespace `{name}` is not served: {problem}"),
            other => drop(other?),
        }
        Ok(())
    }

    /// This server's own node goes with a namespace, so this also tells one that has been made again.
    async fn forget_deleted(&self, session: &StoreSession) -> std::result::Result<(), StoreError> {
        let mut spaces = session.spaces.lock().await;
        for (name, space) in spaces.clone() {
            match space.store().get::<Server>(NodeKey::Server(session.uid)).await {
                Ok(None) | Err(StoreError::Unusable(_)) => drop(spaces.remove(&name)),
                other => drop(other?),
            }
        }
        Ok(())
    }

    async fn open(
        &self,
        session: &StoreSession,
        name: &Name,
        create: bool,
    ) -> std::result::Result<Option<Arc<NamespaceService>>, StoreError> {
        let mut spaces = session.spaces.lock().await;
        if let Some(space) = spaces.get(name) {
            return Ok(Some(space.clone()));
        }
        let found = if create {
            Some(Namespace::open(&session.store, name).await?)
        } else {
            Namespace::find(&session.store, name).await?
        };
        let Some(namespace) = found else { return Ok(None) };
        session.store.verify(&format!("/{}", escape(name))).await?;
        let key = NodeKey::Server(session.uid);
        // Only a write of data tells the store's time.
        let mut advert = vec![Op::Set(key.clone(), encode(&self.advert), None)];
        // An earlier try may have got this far.
        if namespace.get::<Server>(key.clone()).await?.is_none() {
            advert.insert(0, Op::Create(key, Vec::new(), Life::Ephemeral));
        }
        let written = namespace.write_now(advert).await.map_err(|rejection| match rejection {
            Rejection::Unknown(reason) => StoreError::Unavailable(reason),
            other => StoreError::Unusable(other.to_string()),
        })?;
        let servers = namespace.get_all::<Server>(&namespace.children(NodeKey::Servers).await?).await?;
        if let Some((other, _)) = servers.into_iter().flatten().find(|(other, _)| other.history != self.advert.history)
        {
            // Every server opens the default namespace first, so that is where two meet.
            let refusal =
                if *name == Name::default_namespace() { StoreError::Unavailable } else { StoreError::Unusable };
            return Err(refusal(format!(
                "the server at {} keeps this cluster's history in another database, and two would each get a part; \
                 stop one of the two, or give both the same --database",
                other.url
            )));
        }
        let space = NamespaceService::start(namespace, self.common.clone(), written.time.unwrap_or_else(crate::now));
        spaces.insert(name.clone(), space.clone());
        Ok(Some(space))
    }

    async fn session(&self) -> Result<Arc<StoreSession>> {
        _ = tokio::time::timeout(PATIENCE, self.session.subscribe().wait_for(|session| session.is_ok())).await;
        self.session.borrow().clone().map_err(|reason| Error::unavailable(format!("the server is not ready: {reason}")))
    }

    pub async fn space(&self, name: &Name, create: bool) -> Result<Arc<NamespaceService>> {
        self.open(&*self.session().await?, name, create).await?.ok_or_else(|| {
            Error::not_found(format!("there is no namespace `{name}`; check --namespace, or apply a job to create it"))
        })
    }

    /// By name.
    pub async fn spaces(&self) -> Result<Vec<Arc<NamespaceService>>> {
        Ok(self.session().await?.spaces.lock().await.values().cloned().collect())
    }

    pub async fn remove(&self, space: &NamespaceService) -> Result<()> {
        space.store().remove().await?;
        Ok(self.forget_deleted(&*self.session().await?).await?)
    }

    /// Whether the store answers now, and what happens there reaches history.
    pub async fn check(&self) -> Result<()> {
        let session = self.session.borrow().clone().map_err(Error::unavailable)?;
        let check = async {
            Namespace::list(&*session.store).await?;
            match session.spaces.lock().await.values().any(|space| space.is_stuck()) {
                true => Err(Error::unavailable("the journal cannot be moved into history")),
                false => Ok(()),
            }
        };
        tokio::time::timeout(PATIENCE, check).await.map_err(|_| Error::unavailable("the store does not answer"))?
    }

    /// Moves what the journals still hold, then ends the session.
    pub async fn close(&self) {
        let Ok(session) = self.session.send_replace(Err("the server is stopping".into())) else { return };
        _ = tokio::time::timeout(PATIENCE, async {
            for space in session.spaces.lock().await.values() {
                space.catch_up().await;
            }
        })
        .await;
        session.store.close().await;
    }
}
