//! The flags for certificates and for single sign-on.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf};

use clap::Args;
use daphnis_model::time::{DAY, MINUTE, Span};
use daphnis_service::GroupRole;

#[derive(Args)]
pub struct Certificates {
    /// Where the authority and the certificates are kept. It is created if it is missing
    pub folder: PathBuf,
    /// A certificate to issue, and the host names and addresses that it is for, like server=daphnis.example,10.0.0.1
    #[arg(value_name = "NAME=HOSTS", value_parser = certificate)]
    pub wanted: Vec<(String, BTreeSet<String>)>,
    /// Renew every certificate in the folder [default: only those that expire within 60 days]
    #[arg(long)]
    pub renew: bool,
    /// How long a new certificate lasts
    #[arg(long, default_value = "730d", value_name = "DURATION", value_parser = |text: &str| within(text, 3650))]
    pub valid_for: Span,
}

#[derive(Args)]
#[command(next_help_heading = "Single sign-on")]
pub struct Oidc {
    /// Let people sign in through this OpenID Connect provider
    #[arg(long, env = "DAPHNIS_OIDC_ISSUER", value_name = "URL", requires_all = ["oidc_client_id", "public_url"])]
    pub oidc_issuer: Option<String>,
    /// The id that Daphnis has at the provider
    #[arg(long, env = "DAPHNIS_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,
    /// A file with the client's secret [default: none, for a public client]
    #[arg(long, env = "DAPHNIS_OIDC_CLIENT_SECRET_FILE", value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_client_secret_file: Option<PathBuf>,
    /// Gives a group a role in one namespace or, with no @NAMESPACE, in all. Can repeat, or have ; between several
    #[arg(
        long,
        env = "DAPHNIS_OIDC_ROLE",
        value_name = "GROUP=ROLE[@NAMESPACE]",
        value_delimiter = ';',
        requires = "oidc_issuer"
    )]
    pub oidc_role: Vec<GroupRole>,
    /// The claim that lists a person's groups. A dot leads into an object
    #[arg(long, env = "DAPHNIS_OIDC_GROUPS_CLAIM", default_value = "groups", value_name = "CLAIM")]
    pub oidc_groups_claim: String,
    /// The scopes to ask for beside openid [default: email, profile and groups, as far as the provider lists them]
    #[arg(long, env = "DAPHNIS_OIDC_SCOPE", value_name = "SCOPE", value_delimiter = ',')]
    pub oidc_scope: Vec<String>,
    /// How long a sign-in lasts. A change of a person's groups counts from the next one
    #[arg(long, env = "DAPHNIS_OIDC_SESSION", default_value = "12h", value_name = "DURATION", value_parser = |text: &str| within(text, 7))]
    pub oidc_session: Span,
}

fn within(text: &str, days: i64) -> Result<Span, String> {
    let span: Span = text.parse()?;
    if (MINUTE..=days * DAY).contains(&span.0) { Ok(span) } else { Err(format!("it runs from 1m to {days}d")) }
}

fn certificate(text: &str) -> Result<(String, BTreeSet<String>), String> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let (name, hosts) = text.split_once('=').filter(|(name, _)| is_word(name) && *name != "ca").ok_or(
        "write it like server=daphnis.example,10.0.0.1; a name has letters, digits, -, _ and dots, and is not `ca`",
    )?;
    let host = |host: &str| match host.trim().parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) if is_word(host.trim().trim_start_matches("*.")) => Ok(host.trim().to_lowercase()),
        Err(_) => Err(format!("`{host}` is no host name or address; leave out any scheme and port")),
    };
    Ok((name.into(), hosts.split(',').map(host).collect::<Result<_, _>>()?))
}
