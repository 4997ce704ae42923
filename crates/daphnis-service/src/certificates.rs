//! The private authorities that a server trusts, and the certificates whose expiry it watches.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use daphnis_model::{
    fleet::Expiry,
    time::{SECOND, WallTime},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// These are trusted in addition to the system's authorities.
#[derive(Clone, Default)]
pub struct Authorities(pub Vec<CertificateDer<'static>>);

fn read(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let found =
        CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()).collect::<Result<Vec<_>, _>>();
    found
        .ok()
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{} holds no certificate in PEM", file.display()))
}

impl Authorities {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        Ok(Self(file.map(read).transpose()?.unwrap_or_default()))
    }

    pub fn for_http(&self) -> Result<Vec<reqwest::Certificate>> {
        Ok(self.0.iter().map(|authority| reqwest::Certificate::from_der(authority)).collect::<Result<_, _>>()?)
    }

    /// The client follows no redirect. Without TLS it loads no certificates, because a small container may have none.
    pub(crate) fn http_client(&self, url: &url::Url) -> Result<reqwest::ClientBuilder> {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = if daphnis_model::is_loopback(url) { client.no_proxy() } else { client };
        let has_tls = url.scheme() == "https";
        Ok(if has_tls { client.tls_certs_merge(self.for_http()?) } else { client.tls_certs_only([]) })
    }
}

/// A chain is of no use once its first certificate has expired. A list of authorities lasts as long as its newest.
pub fn expiry_of(file: &Path) -> Result<Expiry> {
    let (mut own, mut authorities) = (Vec::new(), Vec::new());
    for der in read(file)? {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(&der).with_context(|| format!("cannot read {}", file.display()))?;
        let at = WallTime(certificate.validity().not_after.timestamp().saturating_mul(SECOND));
        if certificate.is_ca() { &mut authorities } else { &mut own }.push(at);
    }
    let at = own.into_iter().chain(authorities.into_iter().max()).min().unwrap_or(WallTime::MAX);
    Ok(Expiry { at, file: file.display().to_string() })
}

#[derive(Clone, Default)]
pub struct WatchedCertificates {
    /// These files were read at the start, so renewing them helps only after a restart.
    pub loaded: Option<Expiry>,
    /// These files are read again and again.
    pub files: Vec<PathBuf>,
}

impl WatchedCertificates {
    /// A file that cannot be read is left out, because it may be in the middle of being replaced.
    pub(crate) fn earliest(&self) -> Option<Expiry> {
        self.files.iter().filter_map(|file| expiry_of(file).ok()).chain(self.loaded.clone()).min()
    }
}
