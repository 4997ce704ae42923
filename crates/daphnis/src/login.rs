//! `daphnis login` and `logout`. A login is kept in a file of the user's, for each server.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use anyhow::{Context, Result, bail};
use daphnis_model::{
    access::Caller,
    name::{Name, escape},
};
use daphnis_service::{hash, login_token};

use crate::{
    cli::{Global, Usage},
    client::{Client, server_url},
    files, local, output,
};

/// Has a token for the URL of each server.
#[derive(Default)]
pub struct Logins(pub BTreeMap<String, String>);

impl Logins {
    fn file() -> Result<PathBuf> {
        Ok(local::data_dir(None, "")?.join("logins.json"))
    }

    pub fn read() -> Self {
        let bytes = local::home().ok().and_then(|home| std::fs::read(home.join("logins.json")).ok());
        Self(bytes.and_then(|bytes| daphnis_model::decode(&bytes).ok()).unwrap_or_default())
    }

    fn change(change: impl FnOnce(&mut BTreeMap<String, String>)) -> Result<()> {
        let (file, mut logins) = (Self::file()?, Self::read());
        change(&mut logins.0);
        let write = || {
            // A temporary file has the mode 0600.
            let mut draft = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
            draft.write_all(&daphnis_model::encode(&logins.0))?;
            anyhow::Ok(draft.persist(&file).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

fn client(global: &Global, server: &str, token: Option<String>) -> Result<Client> {
    Ok(Client::new(server.into(), token, global.namespace(), files::read_authorities(global)?)?.cluster())
}

fn server(global: &Global) -> Result<String> {
    server_url(global).ok_or_else(|| Usage("say which server, with --server or DAPHNIS_SERVER".into()).into())
}

pub async fn login(global: &Global) -> Result<()> {
    let (server, verifier) = (server(global)?, daphnis_store::random_token()?);
    client(global, &server, None)?.check_reachable().await?;
    output::advise("Open this address in a browser, on any machine, and sign in:");
    output::advise(format!("  {server}/sign-in/provider?challenge={}", hash(&verifier)));
    output::advise("Then paste the code that the page shows, and press Enter.");
    let code = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    if code.trim().is_empty() || !code.trim().chars().all(|c| c.is_ascii_graphic()) {
        bail!("that is no code, so you are not signed in");
    }
    let token = login_token(&verifier, code.trim());
    let caller = client(global, &server, Some(token.clone()))?.get::<Caller>("/login").await;
    let caller = caller.context("the server does not accept this code")?;
    Logins::change(|logins| _ = logins.insert(server.clone(), token))?;
    if std::env::var("DAPHNIS_TOKEN").is_ok_and(|token| !token.trim().is_empty()) {
        output::advise("note: DAPHNIS_TOKEN is set, and is used in place of this login until you unset it");
    }
    match global.json {
        true => output::json(&caller),
        false => output::print(format!("Signed in to {server} as {} ({})", caller.name, caller.roles.join(", "))),
    }
}

pub async fn logout(global: &Global, person: Option<Name>) -> Result<()> {
    if let Some(name) = person {
        let client = Client::find(global, global.namespace())?.cluster();
        client.delete::<()>(&format!("/logins/{}", escape(&name)), &()).await?;
        output::advise(format!(
            "{name} is signed out everywhere. The provider decides whether they can sign in again."
        ));
        return Ok(());
    }
    let server = server(global)?;
    let token = Logins::read().0.remove(&server).with_context(|| format!("you are not signed in to {server}"))?;
    // The token is kept while the server is away, so that the command can be repeated. A refused one has ended anyway.
    match client(global, &server, Some(token))?.delete::<()>("/login", &()).await {
        Err(error) if crate::client::may_pass(&error) => return Err(error),
        _ => Logins::change(|logins| _ = logins.remove(&server))?,
    }
    output::advise(format!("Signed out of {server}."));
    Ok(())
}
