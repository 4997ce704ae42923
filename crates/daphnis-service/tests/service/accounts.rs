//! Roles, tokens, namespaces and the audit trail.

use std::time::Duration;

use daphnis_model::{
    access::{AuditQuery, NamespaceRow, NewToken, Role, TokenRequest},
    api::Change,
    logs::Chunk,
};
use daphnis_service::{Command, Credential, ErrorKind, Operation};
use serde_json::json;

use crate::cluster::{Cluster, admin, in_team, name, person, until};

async fn create_token(cluster: &Cluster, namespace: &str) -> daphnis_service::Result<NewToken> {
    let request = TokenRequest { name: name("ci"), role: Role::Admin, namespace: Some(name(namespace)), expires: None };
    cluster.service.execute(&admin(), Command::CreateToken(request)).await
}

async fn authenticate(cluster: &Cluster, token: &NewToken) -> Option<daphnis_service::Principal> {
    cluster.service.authenticate(&Credential::Token(token.token.clone()), admin().address).await.ok()
}

#[tokio::test(start_paused = true)]
async fn a_command_needs_its_role_and_each_outcome_is_in_the_audit_trail() {
    let cluster = Cluster::start().await;
    cluster.apply(json!({"job": {"command": "x"}})).await;
    for (role, namespace, job, expected) in [
        (Role::Viewer, "team", "job", Some(ErrorKind::Forbidden)),
        (Role::Admin, "default", "job", Some(ErrorKind::Forbidden)),
        (Role::Operator, "team", "nope", Some(ErrorKind::NotFound)),
        (Role::Operator, "team", "job", None),
    ] {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let trigger = in_team(Operation::Trigger { job: name(job), request: Default::default() });
        let result = cluster.service.execute::<()>(&person(role, Some(namespace)), trigger).await;
        assert_eq!(result.err().map(|error| error.kind), expected);
    }
    let trail = cluster.service.audit(&admin(), Default::default()).await.unwrap().rows;
    let newest = trail.iter().take(4).map(|row| format!("{} {}", row.entry.action, row.entry.result));
    assert_eq!(Vec::from_iter(newest), ["trigger done", "trigger failed", "open-namespace denied", "trigger denied"]);
    assert_eq!(cluster.team().await.runs(&Default::default()).await.unwrap().rows.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn token_names_are_per_namespace_and_the_namespace_has_to_exist() {
    let cluster = Cluster::start().await;
    let (ours, theirs) =
        (create_token(&cluster, "team").await.unwrap(), create_token(&cluster, "default").await.unwrap());
    for (namespace, kind) in [("team", ErrorKind::Conflict), ("later", ErrorKind::NotFound)] {
        assert_eq!(create_token(&cluster, namespace).await.err().map(|error| error.kind), Some(kind));
    }
    let revoke = || Command::RevokeToken { name: name("ci"), namespace: None };
    assert_eq!(cluster.service.execute::<()>(&admin(), revoke()).await.unwrap_err().kind, ErrorKind::Conflict);
    cluster.service.execute::<()>(&person(Role::Admin, Some("team")), revoke()).await.unwrap();
    assert!(authenticate(&cluster, &ours).await.is_none() && authenticate(&cluster, &theirs).await.is_some());

    let request = TokenRequest { name: name("ci"), role: Role::Viewer, namespace: None, expires: None };
    cluster.service.execute::<()>(&admin(), Command::CreateToken(request)).await.unwrap();
    let repeated = Command::RevokeToken { name: name("ci"), namespace: Some(name("team")) };
    assert_eq!(cluster.service.execute::<()>(&admin(), repeated).await.unwrap_err().kind, ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_is_created_again_inherits_nothing() {
    let cluster = Cluster::start().await;
    let (service, executor) = (&cluster.service, cluster.executor().await);
    let old_token = create_token(&cluster, "team").await.unwrap();
    let old_log_token = executor.namespace.secret(&cluster.secret).await.unwrap().log_tokens().remove(0);
    cluster.apply(json!({"job": {"command": "x"}})).await;
    cluster.trigger("job").await;
    executor.run("job", &[1]).await;
    let (attempt, mut log) = (cluster.team().await.attempts(&Default::default()).await.unwrap().rows[0].id, Vec::new());
    Chunk { attempt, offset: 0, bytes: b"secret" }.write(&mut log);
    service.authenticate_executor(name("team"), &old_log_token).unwrap().store(&log).await.unwrap();
    executor.vanish().await;
    cluster.delete("job", None).await.unwrap();
    until("the deletion", async || service.execute::<()>(&admin(), Command::DeleteNamespace(name("team"))).await.ok())
        .await;

    tokio::time::sleep(Duration::from_secs(1)).await;
    let row: NamespaceRow = service.execute(&admin(), Command::CreateNamespace(name("team"))).await.unwrap();
    let newcomer = authenticate(&cluster, &create_token(&cluster, "team").await.unwrap()).await.unwrap();
    let team = service.namespace(&newcomer, &name("team")).await.unwrap();
    assert_eq!(row.generation, 2);
    assert!(team.runs(&Default::default()).await.unwrap().rows.is_empty());
    assert!(team.log(attempt, 0).await.unwrap().bytes.0.is_empty());
    assert!(team.execute::<Vec<Change>>(Operation::Restore { dry_run: true }).await.unwrap().is_empty());
    assert_eq!(cluster.apply(json!({"job": {"command": "y"}})).await[0].revision, 2);
    assert!(authenticate(&cluster, &old_token).await.is_none());
    assert!(service.authenticate_executor(name("team"), &old_log_token).is_err());
    let triggers = AuditQuery { action: Some("trigger".into()), ..Default::default() };
    for (principal, visible) in [(newcomer, 0), (admin(), 1)] {
        assert_eq!(service.audit(&principal, triggers.clone()).await.unwrap().rows.len(), visible);
    }
}
