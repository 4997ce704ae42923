//! Keeps the server's session with the store, and the namespaces that are open on it. A session that ends is replaced.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use daphnis_model::{
    encode,
    fleet::Server,
    layout::{NodeKey, namespace_at},
    name::{Name, Uid, escape},
    txn::{Found, Life, Op, Rejection},
};
use daphnis_store::{Connector, Error as StoreError, FIRST_GENERATION, Namespace, Read, Secret, Store, new_uid};
use tokio::{
    sync::{Mutex, Notify, watch},
    task::JoinSet,
};

use crate::{
    background::{alert_evaluator, reconciler},
    error::{Error, Result},
    namespace::service::NamespaceService,
    shared::Shared,
};

const RETRY: Duration = Duration::from_millis(200);
/// A request waits this long for a session that is being opened.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Cluster {
    connector: Arc<dyn Connector>,
    shared: Arc<Shared>,
    advert: Server,
    secret: Secret,
    /// The secret of each namespace outlives a session, so that logs are still accepted while the store is down.
    secrets: parking_lot::Mutex<BTreeMap<Name, Secret>>,
    /// This holds the current session, or the reason why there is none.
    session: watch::Sender<std::result::Result<Arc<StoreSession>, String>>,
}

struct StoreSession {
    store: Arc<dyn Store>,
    uid: Uid,
    namespaces: Mutex<BTreeMap<Name, OpenNamespace>>,
}

struct OpenNamespace {
    service: Arc<NamespaceService>,
    /// These tasks end when the namespace is closed.
    _background: JoinSet<()>,
}

impl Cluster {
    pub fn new(connector: Arc<dyn Connector>, secret: Secret, shared: Arc<Shared>, advert: Server) -> Self {
        Self {
            connector,
            shared,
            advert,
            secret,
            secrets: Default::default(),
            session: watch::Sender::new(Err("the server is starting".into())),
        }
    }

    /// Keeps a session open. This returns only if it finds a fault in the set-up before any session has worked.
    pub async fn keep_connected(&self) -> StoreError {
        let (mut has_worked, mut reported) = (false, String::new());
        loop {
            let error = match self.connector.connect().await {
                Ok(store) => {
                    let session =
                        Arc::new(StoreSession { store: store.clone(), uid: new_uid(), namespaces: Mutex::default() });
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
            // The delay is random, so that two servers that refused each other do not keep retrying at the same moment.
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
            let children: Vec<String> = match session.store.read(&[Read::Children(String::new())]).await {
                // The watch reports again once the connection is back.
                Err(StoreError::Unavailable(_)) => continue,
                found => found?.into_iter().flat_map(Found::into_children).collect(),
            };
            self.shared.sign_outs.hear(&children);
            self.forget_deleted(session).await?;
            for name in children.iter().filter_map(|child| namespace_at(child)) {
                self.open_or_report(session, &name, false).await?;
            }
            if self.session.send_replace(Ok(session.clone())).is_err() {
                tracing::info!("serving on {}", self.advert.url);
            }
        }
    }

    /// Anybody who has a namespace's secret can damage that namespace. The failure is only reported, so that the other
    /// namespaces are still served.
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

    /// Forgets the namespaces that have been deleted. This server's own node is deleted with a namespace, so a missing
    /// node also reveals a namespace that was deleted and then created again.
    async fn forget_deleted(&self, session: &StoreSession) -> std::result::Result<(), StoreError> {
        let mut namespaces = session.namespaces.lock().await;
        for (name, namespace) in
            Vec::from_iter(namespaces.iter().map(|(name, open)| (name.clone(), open.service.clone())))
        {
            match namespace.store.get::<Server>(NodeKey::Server(session.uid)).await {
                Ok(None) | Err(StoreError::Unusable(_)) => {
                    namespaces.remove(&name);
                    self.secrets.lock().remove(&name);
                }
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
        let mut namespaces = session.namespaces.lock().await;
        if let Some(open) = namespaces.get(name) {
            return Ok(Some(open.service.clone()));
        }
        let found = if create {
            Some(Namespace::open(&session.store, name).await?)
        } else {
            Namespace::find(&session.store, name).await?
        };
        let Some(namespace) = found else { return Ok(None) };
        session.store.verify(&format!("/{}", escape(name))).await?;
        let generation = daphnis_store::generation(&*session.store, name).await?;
        self.secrets.lock().extend(self.secret.for_namespace(name, generation).map(|secret| (name.clone(), secret)));
        let key = NodeKey::Server(session.uid);
        // The data is written with `Set`, because only a write of data returns the store's time.
        let mut advert = vec![Op::Set(key.clone(), encode(&self.advert), None)];
        // An earlier try may already have created the node.
        if namespace.get::<Server>(key.clone()).await?.is_none() {
            advert.insert(0, Op::Create(key.clone(), Vec::new(), Life::Ephemeral));
        }
        let written = namespace.write_now(advert).await.map_err(|rejection| match rejection {
            Rejection::Unknown(reason) => StoreError::Unavailable(reason),
            other => StoreError::Unusable(other.to_string()),
        })?;
        let servers = namespace.get_all::<Server>(&namespace.children(NodeKey::Servers).await?).await?;
        if let Some((other, _)) = servers.into_iter().flatten().find(|(other, _)| other.history != self.advert.history)
        {
            // Every server opens the default namespace first, so two servers find each other there.
            let refusal =
                if *name == Name::default_namespace() { StoreError::Unavailable } else { StoreError::Unusable };
            return Err(refusal(format!(
                "the server at {} keeps this cluster's history in another database, and two would each get a part; \
                 stop one of the two, or give both the same --database",
                other.url
            )));
        }
        let (server, store_time) = ((key, self.advert.clone()), written.time.unwrap_or_else(daphnis_clock::wall));
        let service = Arc::new(NamespaceService::new(namespace, generation, server, self.shared.clone(), store_time));
        let mut background = JoinSet::new();
        background.spawn(alert_evaluator::run(service.clone()));
        background.spawn(reconciler::run(service.clone()));
        namespaces.insert(name.clone(), OpenNamespace { service: service.clone(), _background: background });
        Ok(Some(service))
    }

    /// Returns the present session with the store, and does not wait for one.
    pub fn store(&self) -> Option<Arc<dyn Store>> {
        self.session.borrow().as_ref().ok().map(|session| session.store.clone())
    }

    pub fn secret_of(&self, name: &Name) -> Option<Secret> {
        self.secrets.lock().get(name).cloned()
    }

    async fn session(&self) -> Result<Arc<StoreSession>> {
        _ = tokio::time::timeout(PATIENCE, self.session.subscribe().wait_for(|session| session.is_ok())).await;
        self.session.borrow().clone().map_err(|reason| Error::unavailable(format!("the server is not ready: {reason}")))
    }

    pub async fn namespace(&self, name: &Name) -> Result<Arc<NamespaceService>> {
        self.open(&*self.session().await?, name, false).await?.ok_or_else(|| {
            Error::not_found(format!("there is no namespace `{name}`; check --namespace, or apply a job to create it"))
        })
    }

    /// Returns the open namespaces, sorted by name.
    pub async fn namespaces(&self) -> Result<Vec<Arc<NamespaceService>>> {
        Ok(self.session().await?.namespaces.lock().await.values().map(|open| open.service.clone()).collect())
    }

    /// Creates a namespace, or returns it unchanged if it exists. A new namespace inherits nothing from a deleted
    /// namespace of the same name.
    pub async fn create(&self, name: &Name) -> Result<Arc<NamespaceService>> {
        let session = self.session().await?;
        self.forget_deleted(&session).await?;
        if Namespace::find(&session.store, name).await?.is_none() {
            self.purge_if_deleted(&session, name, FIRST_GENERATION).await?;
        }
        self.open(&session, name, true).await?;
        self.namespace(name).await
    }

    pub async fn remove(&self, namespace: &NamespaceService) -> Result<()> {
        let session = self.session().await?;
        // The database's count is the higher one if the store has lost its data since an earlier deletion.
        let next = self.shared.database.generation(namespace.name()).await? + 1;
        namespace.store.remove().await?;
        self.forget_deleted(&session).await?;
        self.purge_if_deleted(&session, namespace.name(), next).await
    }

    /// This runs after a deletion and again before a creation, because a server may have died after it deleted the
    /// namespace from the store and before it purged the database.
    async fn purge_if_deleted(&self, session: &StoreSession, name: &Name, at_least: u32) -> Result<()> {
        let stored = daphnis_store::generation(&*session.store, name).await?;
        let generation = self.shared.database.purge_if_deleted(name, stored.max(at_least)).await?;
        Ok(daphnis_store::raise_generation(&*session.store, name, generation).await?)
    }

    async fn within_patience<T>(check: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(PATIENCE, check).await.map_err(|_| Error::unavailable("the store does not answer"))?
    }

    pub async fn check_store(&self) -> Result<()> {
        let session = self.session.borrow().clone().map_err(Error::unavailable)?;
        Self::within_patience(async { Ok(Namespace::list(&*session.store).await.map(drop)?) }).await
    }

    /// Succeeds if the store answers now, the database takes writes, and events in the store are reaching history.
    pub async fn check(&self) -> Result<()> {
        self.check_store().await?;
        self.shared.database.check().map_err(|error| Error::unavailable(error.to_string()))?;
        match Self::within_patience(self.namespaces()).await?.iter().any(|open| open.journal.is_stuck()) {
            true => Err(Error::unavailable("the journal cannot be moved into history")),
            false => Ok(()),
        }
    }

    /// Moves what the journals still hold into history, and then ends the session.
    pub async fn close(&self) {
        let Ok(session) = self.session.send_replace(Err("the server is stopping".into())) else { return };
        _ = tokio::time::timeout(PATIENCE, async {
            for open in session.namespaces.lock().await.values() {
                open.service.catch_up().await;
            }
        })
        .await;
        session.store.close().await;
    }
}
