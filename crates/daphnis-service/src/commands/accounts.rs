//! Creates and removes tokens and namespaces.

use daphnis_model::{
    access::{NamespaceRow, NewToken, Role, TokenRequest, TokenRow},
    name::Name,
    time::timestamp,
};
use daphnis_store::random_token;

use crate::{
    auth::{
        logins::PERSON,
        principal::Principal,
        tokens::{ADMIN, hash},
    },
    error::{Error, ErrorKind, Result},
    refusal::STILL_STOPPING,
    service::Service,
};

impl Service {
    pub(super) async fn create_token(&self, principal: &Principal, request: TokenRequest) -> Result<NewToken> {
        let (TokenRequest { name, role, namespace, expires }, now) = (request, daphnis_clock::wall());
        if expires.is_some_and(|span| span.0 <= 0) {
            return Err(Error::invalid("a token that expires at once is of no use; give a longer time"));
        }
        if name.starts_with(PERSON) {
            return Err(Error::invalid(format!("a name that starts with `{PERSON}` is kept for people who sign in")));
        }
        // The namespace must exist. Otherwise the token would open any namespace that later gets this name.
        if let Some(namespace) = &namespace {
            self.cluster.namespace(namespace).await.map_err(|error| match error.kind {
                ErrorKind::NotFound => Error::not_found(format!(
                    "there is no namespace `{namespace}`; first run `daphnis namespace create {}`",
                    namespace.in_shell()
                )),
                _ => error,
            })?;
        }
        let expires_at = expires.map(|span| timestamp(now + span.0)).into_iter().chain(principal.expires_at).min();
        let row = TokenRow {
            name,
            role,
            namespace,
            created_by: principal.name.clone(),
            created_at: timestamp(now),
            expires_at,
        };
        let token = random_token().map_err(anyhow::Error::from)?;
        if &*row.name == ADMIN || !self.shared.database.add_token(&row, &hash(&token)).await? {
            return Err(Error::conflict(format!(
                "there is a token `{}` already; revoke it, or choose another name",
                row.name
            )));
        }
        self.tokens.known().insert(hash(&token), row.clone());
        Ok(NewToken { row, token })
    }

    pub(super) async fn revoke_token(
        &self,
        principal: &Principal,
        name: &Name,
        namespace: Option<&Name>,
    ) -> Result<TokenRow> {
        let mut named = self.shared.database.tokens().await?;
        named.retain(|(_, token)| {
            token.name == *name && principal.require(Role::Admin, token.namespace.as_ref()).is_ok()
        });
        let exact = named.iter().find(|(_, token)| token.namespace.as_ref() == namespace);
        let (hash, token) = match (exact, namespace, &named[..]) {
            (Some(found), ..) | (None, None, [found]) => found,
            (None, None, [_, _, ..]) => {
                return Err(Error::conflict(format!("several namespaces have a token `{name}`; give --namespace")));
            }
            (None, Some(namespace), [_, ..]) => {
                return Err(Error::not_found(format!(
                    "namespace `{namespace}` has no token `{name}`; to revoke another of that name, change or leave out --namespace"
                )));
            }
            _ if &**name == ADMIN => {
                return Err(Error::not_found(
                    "the admin token is a file of the server's; replace that, and restart the server",
                ));
            }
            _ => return Err(Error::not_found(format!("there is no token `{name}`; `daphnis token list` lists them"))),
        };
        self.shared.database.remove_token(hash).await?;
        self.tokens.known().remove(hash);
        Ok(token.clone())
    }

    pub(super) async fn create_namespace(&self, name: &Name) -> Result<NamespaceRow> {
        let created = self.cluster.namespace(name).await.is_err();
        Ok(NamespaceRow { created, ..self.cluster.create(name).await?.row().await? })
    }

    /// Deletes the namespace with its history, channels and tokens. Its secret no longer opens anything afterwards.
    pub(super) async fn delete_namespace(&self, name: &Name) -> Result<NamespaceRow> {
        let namespace = self.cluster.namespace(name).await?;
        let _lock = namespace.lock_definitions().await?;
        let row = namespace.row().await?;
        if *name == Name::default_namespace() {
            return Err(Error::conflict("the namespace `default` is always there"));
        } else if row.jobs > 0 || row.executors > 0 {
            return Err(Error::conflict(format!(
                "namespace `{name}` has jobs or executors; delete and stop those first"
            )));
        } else if let Some(job) = namespace.catalog.names().await?.first() {
            return Err(Error::conflict(format!("job `{job}` was deleted, and {STILL_STOPPING}")));
        }
        // History must catch up first, because the journal holds entries of the audit trail, which outlives the
        // namespace.
        namespace.require_history().await?;
        self.cluster.remove(&namespace).await?;
        self.tokens.known().retain(|_, token| token.namespace.as_ref() != Some(name));
        Ok(row)
    }
}
