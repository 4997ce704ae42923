//! Commands about tokens, namespaces and the audit trail.

use anyhow::Result;
use daphnis_model::{
    access::{AuditQuery, AuditRow, NamespaceRow, NewToken, TokenQuery, TokenRequest, TokenRow},
    name::{Name, escape},
};

use crate::{cli, output, output::or_dash, remote::Commands};

impl Commands {
    pub async fn token(&self, action: cli::Token, namespace: Option<Name>) -> Result<()> {
        let client = self.client.cluster();
        match action {
            cli::Token::Create { name, role, expires } => {
                let new: NewToken = client.post("/tokens", &TokenRequest { name, role, namespace, expires }).await?;
                let scope =
                    new.row.namespace.as_ref().map_or("every namespace".into(), |name| format!("namespace `{name}`"));
                output::advise(format!("It has the role {role} in {scope}. Keep it now: it cannot be shown again."));
                self.show(&new, |new| output::print(&new.token))
            }
            cli::Token::List => {
                let mut rows: Vec<TokenRow> = client.get("/tokens").await?;
                rows.retain(|row| namespace.is_none() || row.namespace == namespace);
                let none = "There are no tokens but the server's admin token.";
                self.list(&rows, none, ["NAME", "ROLE", "NAMESPACE", "CREATED", "BY", "EXPIRES"], |row| {
                    let scope = row.namespace.as_ref().map_or("(all)".into(), Name::to_string);
                    let (created, expires) = (output::time(Some(row.created_at)), output::time(row.expires_at));
                    [row.name.to_string(), row.role.to_string(), scope, created, row.created_by.clone(), expires]
                })
            }
            cli::Token::Revoke { name } => {
                let row: TokenRow =
                    client.delete(&format!("/tokens/{}", escape(&name)), &TokenQuery { namespace }).await?;
                self.show(&row, |_| output::print(format!("{name} is revoked")))
            }
        }
    }

    pub async fn namespace(&self, action: cli::Namespace) -> Result<()> {
        let (client, path) = (self.client.cluster(), |name: &Name| format!("/namespaces/{}", escape(name)));
        match action {
            cli::Namespace::List => {
                let rows: Vec<NamespaceRow> = client.get("/namespaces").await?;
                self.list(
                    &rows,
                    "The token's namespace does not exist yet.",
                    ["NAME", "JOBS", "EXECUTORS", "GENERATION"],
                    |row| {
                        [
                            row.name.to_string(),
                            row.jobs.to_string(),
                            row.executors.to_string(),
                            row.generation.max(1).to_string(),
                        ]
                    },
                )
            }
            cli::Namespace::Create { name } => {
                let row: NamespaceRow = client.put(&path(&name)).await?;
                let generation =
                    if row.generation > 1 { format!(" --generation {}", row.generation) } else { String::new() };
                output::advise(format!(
                    "`daphnis secret --namespace {}{generation}` prints its executors' secret.",
                    name.in_shell()
                ));
                self.show(&row, |_| {
                    output::print(if row.created {
                        format!("{name} is ready")
                    } else {
                        format!("{name} exists already, so nothing has changed")
                    })
                })
            }
            cli::Namespace::Delete { name } => {
                let row: NamespaceRow = client.delete(&path(&name), &()).await?;
                self.show(&row, |_| output::print(format!("{name} is deleted")))
            }
        }
    }

    pub async fn audit(&self, query: &AuditQuery) -> Result<()> {
        let rows: Vec<AuditRow> = self.client.cluster().query("/audit", query).await?;
        let header = ["AT", "NAMESPACE", "WHO", "FROM", "ACTION", "TARGET", "RESULT", "DETAIL"];
        self.list(&rows, "There are no such entries.", header, |AuditRow { at, namespace, entry }| {
            [
                output::time(Some(*at)),
                or_dash(namespace.as_ref()),
                entry.actor.clone(),
                or_dash(entry.address.as_ref()),
                entry.action.clone(),
                or_dash(entry.target.as_ref()),
                entry.result.to_string(),
                entry.detail.clone(),
            ]
        })
    }
}
