//! The cluster's secret, and the keys derived from it.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use daphnis_model::name::{Name, escape, unescape};
use hmac::{Hmac, KeyInit, Mac};
use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::generation::FIRST_GENERATION;

const SHORTEST: usize = 16;
const NAMESPACE_PREFIX: &str = "namespace:";
const CLUSTER_USER: &str = "daphnis";

/// This is the secret of a cluster or of one namespace. A namespace's secret reveals neither the cluster's secret nor
/// the secret of another namespace.
///
/// During a rotation a secret has two keys. Both keys open existing nodes, and the first key locks new nodes.
#[derive(Clone, PartialEq)]
pub struct Secret {
    namespace: Option<Name>,
    first: SecretKey,
    second: Option<SecretKey>,
}

#[derive(Clone, PartialEq)]
struct SecretKey {
    text: String,
    /// A namespace's key carries the id that access lists use for the cluster's key. The id itself gives no access.
    cluster_digest: Option<String>,
}

/// Returns 256 random bits as text.
pub fn random_token() -> std::io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(format!("no randomness: {error}")))?;
    Ok(hex::encode(bytes))
}

impl Secret {
    pub fn generate() -> std::io::Result<Self> {
        Ok(Self { namespace: None, first: SecretKey { text: random_token()?, cluster_digest: None }, second: None })
    }

    /// Returns the one namespace that this secret opens, or `None` for the cluster's secret.
    pub fn namespace(&self) -> Option<&Name> {
        self.namespace.as_ref()
    }

    /// Returns the secret of namespace `name`, or `None` if this is another namespace's secret. `generation` is used
    /// only if this is the cluster's secret.
    pub fn for_namespace(&self, name: &Name, generation: u32) -> Option<Self> {
        if let Some(own) = &self.namespace {
            return (own == name).then(|| self.clone());
        }
        // Secrets that users already hold were derived without a generation.
        let purpose = match generation {
            FIRST_GENERATION => format!("namespace {name}"),
            _ => format!("generation {generation} of namespace {name}"),
        };
        let derive = |key: &SecretKey| SecretKey { text: key.derive(&purpose), cluster_digest: Some(key.digest()) };
        Some(Self {
            namespace: Some(name.clone()),
            first: derive(&self.first),
            second: self.second.as_ref().map(derive),
        })
    }

    /// Returns the tokens that a namespace's executors show the server when they send logs. Each key gives one token.
    pub fn log_tokens(&self) -> Vec<String> {
        self.keys().map(|key| key.derive("logs")).collect()
    }

    /// Returns the tokens that give access to the metrics of a namespace's executors. Each key gives one token.
    pub fn metrics_tokens(&self) -> Vec<String> {
        self.keys().map(|key| key.derive("metrics")).collect()
    }

    /// Returns ZooKeeper's `user:password` for each key. The secret itself is never sent over the network.
    pub(crate) fn credentials(&self) -> Vec<String> {
        self.keys().map(SecretKey::credentials).collect()
    }

    /// Returns the ids that an access list needs for each key: the cluster's id and, if this is a namespace's secret,
    /// the namespace's id.
    pub(crate) fn access_ids(&self) -> Vec<Vec<String>> {
        let ids = |key: &SecretKey| {
            let cluster = key.cluster_digest.iter().map(|digest| format!("{CLUSTER_USER}:{digest}"));
            cluster.chain([format!("{}:{}", key.user(), key.digest())]).collect()
        };
        self.keys().map(ids).collect()
    }

    /// Returns the secret in the text form that users keep.
    pub fn reveal(&self) -> String {
        let written = self.keys().map(|key| match self.namespace.as_ref().zip(key.cluster_digest.as_ref()) {
            None => key.text.clone(),
            Some((name, digest)) => format!("{NAMESPACE_PREFIX}{}:{}:{digest}", escape(name), key.text),
        });
        written.collect::<Vec<_>>().join(",")
    }

    fn keys(&self) -> impl Iterator<Item = &SecretKey> {
        [&self.first].into_iter().chain(&self.second)
    }
}

impl SecretKey {
    fn user(&self) -> &'static str {
        if self.cluster_digest.is_some() { "daphnis-namespace" } else { CLUSTER_USER }
    }

    fn credentials(&self) -> String {
        format!("{}:{}", self.user(), self.derive("zookeeper"))
    }

    fn digest(&self) -> String {
        BASE64_STANDARD.encode(Sha1::digest(self.credentials()))
    }

    fn derive(&self, purpose: &str) -> String {
        let Ok(mac) = Hmac::<Sha256>::new_from_slice(self.text.as_bytes()) else {
            unreachable!("HMAC takes a key of any length")
        };
        hex::encode(mac.chain_update(purpose).finalize().into_bytes())
    }

    fn parse(text: &str) -> Result<(Option<Name>, Self), String> {
        let (namespace, text, cluster_digest) = match text.strip_prefix(NAMESPACE_PREFIX) {
            None => (None, text, None),
            Some(rest) => match rest.split(':').collect::<Vec<_>>()[..] {
                [name, key, digest] if let Some(name) = unescape(name) => (Some(name), key, Some(digest.into())),
                _ => return Err("the secret is cut short; print it again with `daphnis secret --namespace`".into()),
            },
        };
        if text.len() < SHORTEST {
            return Err(too_short());
        }
        Ok((namespace, Self { text: text.into(), cluster_digest }))
    }
}

fn too_short() -> String {
    format!("the secret is shorter than {SHORTEST} characters; make one with `daphnis secret`")
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split([',', '\n']).map(|part| part.trim_start_matches('\u{feff}').trim());
        let mut keys = parts.filter(|part| !part.is_empty()).map(SecretKey::parse);
        let (namespace, first) = keys.next().ok_or_else(too_short)??;
        let second = keys.next().transpose()?;
        if keys.next().is_some() || second.as_ref().is_some_and(|(other, _)| *other != namespace) {
            return Err("give one secret or, during a rotation, two for the same cluster or namespace".into());
        }
        Ok(Self { namespace, first, second: second.map(|(_, key)| key) })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
