//! Lists tokens, namespaces and the audit trail. The admin of one namespace sees only what belongs to that one.

use daphnis_database::{Page, Paging};
use daphnis_model::access::{AuditQuery, AuditRow, NamespaceRow, Role, TokenRow};
use futures_util::future::join_all;

use crate::{auth::principal::Principal, boxed, error::Result, service::Service};

const DEFAULT_ENTRIES: u32 = 100;

impl Service {
    /// Returns the tokens, newest first.
    #[boxed]
    pub async fn tokens(&self, principal: &Principal) -> Result<Vec<TokenRow>> {
        principal.require(Role::Admin, principal.namespace.as_ref())?;
        let tokens = self.shared.database.tokens().await?.into_iter().map(|(_, token)| token);
        Ok(tokens.filter(|token| principal.require(Role::Admin, token.namespace.as_ref()).is_ok()).collect())
    }

    /// Returns the namespaces that the principal may use, sorted by name.
    #[boxed]
    pub async fn namespaces(&self, principal: &Principal) -> Result<Vec<NamespaceRow>> {
        let mut rows = Vec::new();
        for namespace in self.cluster.namespaces().await?.iter().filter(|namespace| principal.reaches(namespace.name()))
        {
            rows.push(namespace.row().await?);
        }
        Ok(rows)
    }

    /// Returns entries of the audit trail, newest first.
    #[boxed]
    pub async fn audit(&self, principal: &Principal, mut query: AuditQuery) -> Result<Page<AuditRow>> {
        query.namespace = query.namespace.or(principal.namespace.clone());
        principal.require(Role::Admin, query.namespace.as_ref())?;
        let paging = Paging::new(query.limit, DEFAULT_ENTRIES, query.cursor.as_deref())?;
        let namespaces = self.cluster.namespaces().await.unwrap_or_default();
        let asked = namespaces.iter().filter(|open| query.namespace.as_ref().is_none_or(|name| name == open.name()));
        join_all(asked.map(|namespace| namespace.catch_up())).await;
        // Only the admins of the cluster may read the trail of a deleted namespace. The admins of a new namespace with
        // the same name may not.
        let after = match query.namespace.as_ref().filter(|_| !principal.is_cluster_admin()) {
            Some(namespace) => self.shared.database.deleted_at(namespace).await?,
            None => None,
        };
        Ok(self.shared.database.audit(&query, after, &paging).await?)
    }
}
