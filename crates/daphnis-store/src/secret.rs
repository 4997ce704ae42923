//! The cluster's secret, and the keys derived from it.

use std::{fmt, str::FromStr};

use daphnis_model::{
    layout::{escape, unescape},
    name::Name,
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SHORTEST: usize = 16;
const NAMESPACE_PREFIX: &str = "namespace:";

/// A cluster's secret, or one namespace's, from which neither the cluster's nor another's can be worked out.
#[derive(Clone, PartialEq)]
pub struct Secret {
    namespace: Option<Name>,
    key: String,
}

/// 256 random bits, as text.
pub fn random_token() -> std::io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(format!("no randomness: {error}")))?;
    Ok(hex::encode(bytes))
}

impl Secret {
    pub fn generate() -> std::io::Result<Self> {
        Ok(Self { namespace: None, key: random_token()? })
    }

    /// The one namespace that this secret opens. `None` for the cluster's.
    pub fn namespace(&self) -> Option<&Name> {
        self.namespace.as_ref()
    }

    /// `None` if this is another namespace's secret.
    pub fn for_namespace(&self, name: &Name) -> Option<Self> {
        match &self.namespace {
            None => Some(Self { namespace: Some(name.clone()), key: self.derive(&format!("namespace {name}")) }),
            Some(own) => (own == name).then(|| self.clone()),
        }
    }

    /// What a namespace's executors show the server when they send logs.
    pub fn log_token(&self) -> String {
        self.derive("logs")
    }

    /// ZooKeeper's `user:password`. The secret itself never goes over the wire.
    pub(crate) fn credentials(&self) -> String {
        let user = if self.namespace.is_some() { "daphnis-namespace" } else { "daphnis" };
        format!("{user}:{}", self.derive("zookeeper"))
    }

    /// The secret as users keep it.
    pub fn reveal(&self) -> String {
        match &self.namespace {
            None => self.key.clone(),
            Some(name) => format!("{NAMESPACE_PREFIX}{}:{}", escape(name), self.key),
        }
    }

    fn derive(&self, purpose: &str) -> String {
        let Ok(mac) = Hmac::<Sha256>::new_from_slice(self.key.as_bytes()) else {
            unreachable!("HMAC takes a key of any length")
        };
        hex::encode(mac.chain_update(purpose).finalize().into_bytes())
    }
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let derived = text.strip_prefix(NAMESPACE_PREFIX).and_then(|rest| rest.split_once(':'));
        let (namespace, key) =
            derived.and_then(|(name, key)| Some((Some(unescape(name)?), key))).unwrap_or((None, text));
        if key.len() < SHORTEST {
            return Err(format!("the secret is shorter than {SHORTEST} characters; make one with `daphnis secret`"));
        }
        Ok(Self { namespace, key: key.into() })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
