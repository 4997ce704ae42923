//! A login is one sign-in of a person through the provider. It stands in the place of a token, for the console or for
//! the command line.

use std::{net::IpAddr, str::FromStr};

use daphnis_database::Login;
use daphnis_model::{
    access::{Action, AuditEntry, AuditResult, Role},
    name::Name,
};
use daphnis_store::{new_uid, random_token};

use crate::{
    Error, ErrorKind, Grant, Principal, Result, Service,
    auth::{
        oidc::{Oidc, PendingSignIn},
        tokens::{LOGIN_KEY, hash},
    },
    boxed,
};

/// The name of every person starts with this, and the name of no token does.
pub const PERSON: &str = "sso:";
const LOGIN_TOKEN: &str = "login.";

/// Gives the members of a group a role.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRole {
    pub group: String,
    pub grant: Grant,
}

impl FromStr for GroupRole {
    type Err = String;

    /// The name of a group may have `=` and `@`, as an LDAP name or a mail address does.
    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let parts = text.rsplit_once('=').filter(|(group, _)| !group.trim().is_empty());
        let (group, grant) = parts.ok_or("write it like payments=operator@billing")?;
        let (role, namespace) = grant.split_once('@').map_or((grant, None), |(role, name)| (role, Some(name.trim())));
        let grant = Grant { role: role.trim().parse::<Role>()?, namespace: namespace.map(str::parse).transpose()? };
        Ok(Self { group: group.trim().into(), grant })
    }
}

/// Roles are worked out for each request, so a change of `--oidc-role` counts at once.
pub fn principal_of(login: &Login, roles: &[GroupRole], address: IpAddr) -> Option<Principal> {
    let grants = roles.iter().filter(|role| login.groups.contains(&role.group)).map(|role| role.grant.clone());
    Principal::new(login.name.clone(), grants.collect(), address)
}

/// The command line keeps a random `verifier`, and gives the browser only its hash. The browser shows a `code`. Neither
/// opens anything without the other.
pub fn login_token(verifier: &str, code: &str) -> String {
    format!("{LOGIN_TOKEN}{verifier}.{code}")
}

/// Returns the hash under which a token or a login is stored.
pub fn key_of(token: &str) -> String {
    match token.strip_prefix(LOGIN_TOKEN).and_then(|rest| rest.split_once('.')) {
        Some((verifier, code)) => key_of_code(&hash(verifier), code),
        None => hash(token),
    }
}

fn key_of_code(challenge: &str, code: &str) -> String {
    hash(&format!("{challenge}\n{code}")) + LOGIN_KEY
}

impl Service {
    pub fn has_single_sign_on(&self) -> bool {
        self.oidc.is_some()
    }

    fn oidc(&self, address: IpAddr) -> Result<&Oidc> {
        self.tokens.check_sign_in_rate(address)?;
        self.oidc
            .as_deref()
            .ok_or_else(|| Error::not_found("this server has no single sign-on; it needs --oidc-issuer"))
    }

    /// Returns the provider's page, and what the browser has to keep until it comes back.
    #[boxed]
    pub async fn begin_single_sign_on(&self, address: IpAddr) -> Result<(String, PendingSignIn)> {
        self.oidc(address)?.begin().await
    }

    /// Returns the secret of a session or, with the `challenge` of a command line, the code to type there.
    #[boxed]
    pub async fn finish_single_sign_on(
        &self,
        pending: &PendingSignIn,
        (state, code): (&str, &str),
        challenge: Option<&str>,
        address: IpAddr,
    ) -> Result<String> {
        let oidc = self.oidc(address)?;
        let login = oidc.finish(pending, state, code).await?;
        if principal_of(&login, &oidc.options.roles, address).is_none() {
            self.audit_sign_in(&login, AuditResult::Denied, "", address).await?;
            return Err(Error::forbidden(format!(
                "no group of `{}` has a role here; ask an admin for one",
                login.name
            )));
        }
        let secret = random_token().map_err(anyhow::Error::from)?;
        let key = key_of_code(challenge.unwrap_or_default(), &secret);
        if !self.shared.database.add_login(&key, &pending.nonce, &login).await? {
            return Err(Error::new(
                ErrorKind::Unauthenticated,
                "this answer of the provider has been used; sign in again",
            ));
        }
        self.audit_sign_in(&login, AuditResult::Done, if challenge.is_some() { "command line" } else { "" }, address)
            .await?;
        if challenge.is_some() { Ok(secret) } else { self.sessions.begin(key).await }
    }

    async fn audit_sign_in(&self, login: &Login, result: AuditResult, detail: &str, address: IpAddr) -> Result<()> {
        let (actor, address) = (login.name.clone(), Some(address.to_canonical().to_string()));
        let entry = AuditEntry {
            actor,
            address,
            action: Action::SignIn.to_string(),
            target: None,
            result,
            detail: detail.into(),
        };
        Ok(self.shared.database.record(new_uid(), daphnis_clock::wall(), None, &entry).await?)
    }

    /// Ends the login that `token` stands for. Any other token stays as it is.
    #[boxed]
    pub async fn log_out(&self, token: &str) -> Result<()> {
        if !token.starts_with(LOGIN_TOKEN) {
            return Err(Error::invalid("this is no token of `daphnis login`; `daphnis token revoke` ends any other"));
        }
        self.end_sign_in(&key_of(token)).await;
        Ok(())
    }

    pub(crate) async fn sign_out_person(&self, name: &Name) -> Result<()> {
        let mut logins = self.shared.database.logins().await?;
        logins.retain(|(_, login)| [&*login.name, login.name.trim_start_matches(PERSON)].contains(&&**name));
        for (hash, _) in &logins {
            self.end_sign_in(hash).await;
        }
        if logins.is_empty() { Err(Error::not_found(format!("`{name}` is not signed in"))) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_person_has_the_highest_role_of_their_groups_in_each_namespace_and_none_by_default() {
        let roles =
            ["cn=all,dc=x=viewer", "pay@example.org=admin@billing", "pay@example.org=operator@web", "other=admin"];
        let roles = roles.map(|text| text.parse().unwrap());
        let person = |groups: &[&str]| {
            let groups = groups.iter().map(ToString::to_string).collect();
            principal_of(
                &Login { name: "sso:a".into(), groups, expires_at: Default::default() },
                &roles,
                [127, 0, 0, 1].into(),
            )
        };
        let both = person(&["cn=all,dc=x", "pay@example.org"]).unwrap();
        let found = ["billing", "web", "default"].map(|name| both.within(&name.parse().unwrap()).role);
        assert_eq!(found, [Role::Admin, Role::Operator, Role::Viewer]);
        assert!(!both.is_cluster_admin() && person(&["admin"]).is_none());
        assert!(!person(&["pay@example.org"]).unwrap().reaches(&Name::default_namespace()));
    }
}
