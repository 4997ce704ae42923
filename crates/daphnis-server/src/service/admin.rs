//! Tokens, namespaces and the audit trail. An admin of one namespace manages that one's tokens, and reads its trail.

use daphnis_model::{
    access::{AuditQuery, AuditResult, AuditRow, NamespaceRow, NewToken, Role, TokenRequest, TokenRow},
    name::Name,
    time::timestamp,
};
use daphnis_store::{new_uid, random_token};

use super::{
    App, Principal,
    auth::{ADMIN, hash},
};
use crate::{
    error::{Error, Result},
    history::{Page, Paging},
    now,
    space::NamespaceService,
};

const DEFAULT_ENTRIES: u32 = 100;

async fn row_of(space: &NamespaceService) -> Result<NamespaceRow> {
    let (jobs, fleet) = (space.recent_jobs().await?, space.recent_fleet().await?);
    Ok(NamespaceRow { name: space.name().clone(), jobs: jobs.len() as u32, executors: fleet.members.len() as u32 })
}

impl App {
    /// A refusal is recorded.
    pub async fn require(
        &self,
        principal: &Principal,
        role: Role,
        of: Option<&Name>,
        action: &str,
        target: &Name,
    ) -> Result<()> {
        let allowed = principal.require(role, of);
        if allowed.is_err() {
            let entry = principal.entry(action, Some(target), AuditResult::Denied, String::new());
            // With the database down it is refused all the same.
            _ = self
                .common
                .history
                .record(principal.refusal_id(action), now(), principal.namespace.as_ref().or(of), &entry)
                .await;
        }
        allowed
    }

    /// Newest first.
    pub async fn tokens(&self, principal: &Principal) -> Result<Vec<TokenRow>> {
        principal.require(Role::Admin, principal.namespace.as_ref())?;
        let tokens = self.common.history.tokens().await?.into_iter().map(|(_, token)| token);
        Ok(tokens.filter(|token| principal.require(Role::Admin, token.namespace.as_ref()).is_ok()).collect())
    }

    pub async fn create_token(&self, principal: &Principal, request: TokenRequest) -> Result<NewToken> {
        let TokenRequest { name, role, namespace, expires } = request;
        self.require(principal, Role::Admin, namespace.as_ref(), "create-token", &name).await?;
        // No token outlasts the one that made it.
        let expires_at = expires.map(|span| timestamp(now() + span.0)).into_iter().chain(principal.expires_at).min();
        let created_at = timestamp(now());
        let detail = format!("role {role}{}", expires_at.map(|at| format!("; until {at:.0}")).unwrap_or_default());
        let entry = principal.entry("create-token", Some(&name), AuditResult::Done, detail);
        let row = TokenRow { name, role, namespace, created_by: principal.name.clone(), created_at, expires_at };
        let token = random_token().map_err(anyhow::Error::from)?;
        if &*row.name == ADMIN || !self.common.history.add_token(&row, &hash(&token), &entry).await? {
            return Err(Error::conflict(format!(
                "there is a token `{}` already; revoke it, or choose another name",
                row.name
            )));
        }
        self.authenticator.known().insert(hash(&token), row.clone());
        Ok(NewToken { row, token })
    }

    pub async fn revoke_token(&self, principal: &Principal, name: &Name) -> Result<TokenRow> {
        self.require(principal, Role::Admin, principal.namespace.as_ref(), "revoke-token", name).await?;
        let is_named =
            |token: &TokenRow| token.name == *name && principal.require(Role::Admin, token.namespace.as_ref()).is_ok();
        let Some((hash, token)) = self.common.history.tokens().await?.into_iter().find(|(_, token)| is_named(token))
        else {
            return Err(Error::not_found(match &**name {
                ADMIN => "the admin token is a file of the server's; replace that, and restart the server".into(),
                _ => format!("there is no token `{name}`; `daphnis token list` lists them"),
            }));
        };
        let entry = principal.entry("revoke-token", Some(name), AuditResult::Done, String::new());
        self.common.history.remove_token(&hash, token.namespace.as_ref(), &entry).await?;
        self.authenticator.known().remove(&hash);
        Ok(token)
    }

    /// Those that the caller reaches, by name.
    pub async fn namespaces(&self, principal: &Principal) -> Result<Vec<NamespaceRow>> {
        let mut rows = Vec::new();
        for space in self.cluster.spaces().await?.iter().filter(|space| principal.reaches(space.name())) {
            rows.push(row_of(space).await?);
        }
        Ok(rows)
    }

    /// One that exists stays as it is.
    pub async fn create_namespace(&self, principal: &Principal, name: &Name) -> Result<NamespaceRow> {
        self.require(principal, Role::Admin, Some(name), "create-namespace", name).await?;
        let desk = self.open_desk(principal, name).await?;
        let entry = principal.entry("create-namespace", Some(name), AuditResult::Done, String::new());
        self.common.history.record(new_uid(), now(), Some(name), &entry).await?;
        row_of(&desk).await
    }

    /// Its channels and tokens go with it.
    pub async fn delete_namespace(&self, principal: &Principal, name: &Name) -> Result<NamespaceRow> {
        self.require(principal, Role::Admin, None, "delete-namespace", name).await?;
        let space = self.cluster.space(name, false).await?;
        let row = row_of(&space).await?;
        if *name == Name::default_namespace() {
            return Err(Error::conflict("the namespace `default` is always there"));
        } else if row.jobs > 0 || row.executors > 0 {
            return Err(Error::conflict(format!(
                "namespace `{name}` has jobs or executors; delete and stop those first"
            )));
        }
        space.catch_up().await;
        self.cluster.remove(&space).await?;
        self.common.history.forget_namespace(name).await?;
        let entry = principal.entry("delete-namespace", Some(name), AuditResult::Done, String::new());
        self.common.history.record(new_uid(), now(), Some(name), &entry).await?;
        Ok(row)
    }

    /// Newest first.
    pub async fn audit(&self, principal: &Principal, mut query: AuditQuery) -> Result<Page<AuditRow>> {
        query.namespace = query.namespace.or(principal.namespace.clone());
        principal.require(Role::Admin, query.namespace.as_ref())?;
        let paging = Paging::new(query.limit, DEFAULT_ENTRIES, query.cursor.as_deref())?;
        let spaces = self.cluster.spaces().await.unwrap_or_default();
        let asked = spaces.iter().filter(|space| query.namespace.as_ref().is_none_or(|name| name == space.name()));
        futures_util::future::join_all(asked.map(|space| space.catch_up())).await;
        self.common.history.audit(&query, &paging).await
    }
}
