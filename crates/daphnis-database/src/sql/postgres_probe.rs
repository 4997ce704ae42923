//! Keeps asking PostgreSQL whether it takes writes, on a connection that waits for no other work.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use deadpool_postgres::{Object, Pool};
use tokio::{sync::watch, time::timeout};

const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const SILENT: &str = "the database does not answer";

#[derive(Clone, PartialEq)]
enum Condition {
    Writable,
    Failing(String),
    Silent,
}

/// The probing ends when the last clone is dropped.
#[derive(Clone)]
pub struct Probe(watch::Receiver<Condition>);

impl Probe {
    /// After any trouble, the idle connections of `shared` are closed. They may lead to a former primary.
    pub fn start(own: Pool, shared: Pool) -> Self {
        let (condition, probe) = watch::channel(Condition::Writable);
        tokio::spawn(async move {
            while !condition.is_closed() {
                let found = match timeout(PATIENCE, ask(&own)).await {
                    Ok(Ok(())) => Condition::Writable,
                    Ok(Err(error)) => Condition::Failing(error.root_cause().to_string()),
                    Err(_) => Condition::Silent,
                };
                if found != Condition::Writable {
                    [&own, &shared].into_iter().for_each(|pool| _ = pool.retain(|_, _| false));
                }
                let pause = if found == Condition::Silent { Duration::ZERO } else { INTERVAL };
                condition.send_if_modified(|known| std::mem::replace(known, found.clone()) != found);
                tokio::time::sleep(pause).await;
            }
        });
        Self(probe)
    }

    pub fn check(&self) -> Result<()> {
        match &*self.0.borrow() {
            Condition::Writable => Ok(()),
            Condition::Failing(problem) => bail!("the database takes no writes: {problem}"),
            Condition::Silent => bail!(SILENT),
        }
    }

    /// A frozen database keeps its connections open, so `work` alone would wait for ever.
    pub async fn unless_silent<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut condition = self.0.clone();
        tokio::select! {
            biased;
            _ = condition.wait_for(|condition| *condition == Condition::Silent) => Err(anyhow!(SILENT)),
            result = work => result,
        }
    }
}

async fn ask(pool: &Pool) -> Result<()> {
    let client: Object = pool.get().await?;
    let row = client.query_typed_one("SELECT current_setting('transaction_read_only')", &[]).await?;
    if row.try_get::<_, &str>(0)? == "on" { bail!("it is read-only") } else { Ok(()) }
}
