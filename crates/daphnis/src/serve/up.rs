//! `daphnis up`: a supervisor, and one child that holds the server, an executor and the embedded store.

use std::{collections::BTreeMap, path::Path, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use daphnis_executor::supervisor;
use daphnis_model::{api::Apply, decode, encode, name::Name};
use daphnis_service::ADMIN_TOKEN_FILE;
use daphnis_store::{Embedded, Secret};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    cli::{Global, Up},
    client::Client,
    files, local,
    local::Pointer,
    output,
};

/// What the supervisor read from `-f`. Standard input can be read only once, and a restarted child must not undo edits.
#[derive(Serialize, Deserialize)]
struct Handover {
    namespace: Name,
    request: Apply,
    origins: BTreeMap<Name, String>,
}

const HANDOVER_FILE: &str = "start.json";

pub async fn up(global: &Global, arguments: Up) -> Result<ExitCode> {
    if supervisor::is_supervised() {
        return run(global, arguments).await;
    }
    if arguments.private {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGTERM)?;
    }
    let jobs = files::read_jobs(&arguments.files, global)?;
    drop(daphnis_server::listen(&arguments.serving.listen).await?);
    let data_dir = local::data_dir(arguments.data_dir.as_deref(), "up")?;
    let _lock = local::lock(&data_dir)?;
    let origins = jobs.origins.into_iter().map(|(name, origin)| (name, origin.to_string())).collect();
    hand_over(&data_dir, &Handover { namespace: jobs.namespace, request: jobs.file.into(), origins })?;
    supervisor::supervise(None).await
}

fn hand_over(data_dir: &Path, handover: &Handover) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
    std::io::Write::write_all(&mut file, &encode(handover))?;
    file.persist(data_dir.join(HANDOVER_FILE))
        .map(drop)
        .with_context(|| format!("cannot write to {}", data_dir.display()))
}

async fn run(global: &Global, arguments: Up) -> Result<ExitCode> {
    let Up { serving, capacity, data_dir, quiet, private, .. } = arguments;
    let data_dir = local::data_dir(data_dir.as_deref(), "up")?;
    let handover: Handover = decode(&std::fs::read(data_dir.join(HANDOVER_FILE))?)?;
    let namespace = handover.namespace.clone();
    let connector = Arc::new(Embedded::open(&data_dir.join("store.redb"))?);
    // It only signs the logs that this process sends to itself.
    let secret = Secret::generate()?;
    let listener = daphnis_server::listen(&serving.listen).await?;
    let address = listener.local_addr()?;
    let url = daphnis_server::url_of(address, if address.is_ipv4() { "127.0.0.1" } else { "[::1]" }, false);
    let executor = super::executor_options(capacity, connector.clone(), namespace.clone(), &secret, data_dir.clone())?;
    let pointer = Pointer { url: url.clone(), token_file: data_dir.join(ADMIN_TOKEN_FILE) };
    let code = daphnis_store::random_token()?;
    let console = serving.public_url.as_ref().map_or(&*url, |public| public.as_str().trim_end_matches('/'));
    let link = format!("{console}/sign-in?code={code}");
    let mut server = super::server_options(global, serving, secret, connector, listener, url, data_dir.clone())?;
    server.service.sign_in_code = Some(code);

    let finished = Notify::new();
    let work = async {
        let result = async {
            let token = std::fs::read_to_string(&pointer.token_file)?;
            apply(&Client::new(pointer.url.clone(), Some(token), namespace.clone(), Vec::new())?, handover).await?;
            hand_over(
                &data_dir,
                &Handover { namespace: namespace.clone(), request: Apply::default(), origins: BTreeMap::new() },
            )?;
            private.then(|| pointer.write_private(&data_dir)).transpose()?;
            let _published = (!private).then(|| {
                pointer.publish().inspect_err(|error| tracing::warn!("clients will need DAPHNIS_SERVER: {error:#}"))
            });
            let flag = if namespace == Name::default_namespace() {
                String::new()
            } else {
                format!(" --namespace {namespace}")
            };
            output::advise(format!(
                "Daphnis is up at {}, with its data in {}. Ctrl-C stops it.",
                pointer.url,
                data_dir.display()
            ));
            output::advise(format!("This link signs in to the console, once: {link}"));
            output::advise(format!("In another terminal, try `daphnis jobs{flag}` and `daphnis runs{flag}`."));
            tokio::spawn(daphnis_executor::run(daphnis_executor::Options { echo: !quiet, is_alone: true, ..executor }))
                .await?
        };
        let result = result.await;
        finished.notify_one();
        anyhow::Ok(result)
    };
    // The server comes first, as it writes the token before it first waits.
    let ((), exit) = tokio::try_join!(biased; daphnis_server::run(server, finished.notified()), work)?;
    exit.map(supervisor::exit_code)
}

async fn apply(client: &Client, Handover { request, origins, .. }: Handover) -> Result<()> {
    let changes = client.apply(&request, &origins).await?;
    if !changes.is_empty() {
        output::advise(format!("Jobs: {}.", crate::remote::summarise(&changes)));
    }
    Ok(())
}
