//! Turns the URL of PostgreSQL into a pool of connections. The driver does not know the URL's options for certificates.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use deadpool_postgres::{Manager, Pool, Runtime};
use percent_encoding::percent_decode_str;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio_postgres::{
    Config, NoTls,
    config::{SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// Says where a PostgreSQL is.
#[derive(Clone, Copy)]
pub struct PostgresUrl<'a> {
    pub url: &'a str,
    /// These are trusted in addition to the system's authorities, unless the URL has `sslrootcert`.
    pub authorities: &'a [CertificateDer<'static>],
}

impl<'a> From<&'a str> for PostgresUrl<'a> {
    fn from(url: &'a str) -> Self {
        Self { url, authorities: &[] }
    }
}

type TlsOptions = BTreeMap<&'static str, String>;

impl PostgresUrl<'_> {
    /// The pool connects only when it is first used.
    pub(crate) fn pool(self, connections: usize) -> Result<Pool> {
        let (mut config, options) = parse(self.url)?;
        config.application_name("daphnis").connect_timeout(CONNECT_TIMEOUT);
        config.keepalives_idle(2 * CONNECT_TIMEOUT).tcp_user_timeout(6 * CONNECT_TIMEOUT);
        // Of several hosts in the URL, this finds the primary.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        let manager = match config.get_ssl_mode() {
            SslMode::Disable => Manager::new(config, NoTls),
            _ => Manager::new(config, MakeRustlsConnect::new(self.tls(&options)?)),
        };
        let pool = Pool::builder(manager).runtime(Runtime::Tokio1).max_size(connections);
        Ok(pool.create_timeout(Some(CONNECT_TIMEOUT)).wait_timeout(Some(2 * CONNECT_TIMEOUT)).build()?)
    }

    fn tls(self, options: &TlsOptions) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let mut verifier: Arc<dyn ServerCertVerifier> = match own_authority(options) {
            Some(file) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(read_certificates("sslrootcert", file)?);
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
                    .build()
                    .context("sslrootcert holds no authority")?
            }
            None => {
                Arc::new(rustls_platform_verifier::Verifier::new_with_extra_roots(self.authorities.to_vec(), provider)?)
            }
        };
        if options.get("sslmode").is_some_and(|mode| mode == "verify-ca") {
            verifier = Arc::new(AnyHostName(verifier));
        }
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let Some((chain, key)) = options.get("sslcert").zip(options.get("sslkey")) else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read the sslkey {key}"))?;
        Ok(builder.with_client_auth_cert(read_certificates("sslcert", chain)?, key)?)
    }
}

fn own_authority(options: &TlsOptions) -> Option<&String> {
    options.get("sslrootcert").filter(|file| *file != "system")
}

fn read_certificates(option: &str, file: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the {option} {file}"))
}

fn parse(url: &str) -> Result<(Config, TlsOptions)> {
    let url = url.trim_start_matches('\u{feff}').trim();
    // A password may have a question mark.
    let host = url.find('@').unwrap_or(0);
    let (base, query) = url[host..].find('?').map_or((url, ""), |at| (&url[..host + at], &url[host + at + 1..]));
    let (mut options, mut others) = (TlsOptions::new(), Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match TLS_OPTIONS.into_iter().find(|option| *option == key) {
            Some(option) => _ = options.insert(option, percent_decode_str(value).decode_utf8()?.into()),
            None => others.push(pair),
        }
    }
    let rest = if others.is_empty() { base.into() } else { format!("{base}?{}", others.join("&")) };
    let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
        // Only a message about an option is shown, because another could quote the password.
        match std::error::Error::source(&error).map(ToString::to_string).filter(|cause| cause.contains(" option `")) {
            Some(cause) if !others.is_empty() => anyhow!("--database has an {cause}"),
            _ => {
                anyhow!("--database is not valid; write it like postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full")
            }
        }
    })?;
    let mode = match options.get("sslmode").map(String::as_str) {
        // Whoever names an authority does not want a connection in the clear.
        None if options.contains_key("sslrootcert") => SslMode::Require,
        None => config.get_ssl_mode(),
        Some("disable") => SslMode::Disable,
        Some("allow" | "prefer") => SslMode::Prefer,
        Some("verify-ca") if own_authority(&options).is_none() => {
            bail!(
                "sslmode=verify-ca needs sslrootcert=FILE, because anybody can get a certificate of a public authority"
            )
        }
        Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => bail!("--database has an unknown sslmode; use disable, prefer, require, verify-ca or verify-full"),
    };
    ensure!(options.contains_key("sslcert") == options.contains_key("sslkey"), "sslcert and sslkey go together");
    config.ssl_mode(mode);
    Ok((config, options))
}

/// Checks all but the host name, as `verify-ca` asks. The name is checked last, so that error implies a good chain.
#[derive(Debug)]
struct AnyHostName(Arc<dyn ServerCertVerifier>);

impl ServerCertVerifier for AnyHostName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            other => other,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_for_certificates_are_taken_out_and_a_refusal_gives_its_reason() {
        let (config, options) = parse("postgres://u:pa?ss@db/x?sslrootcert=/a%20b.crt&connect_timeout=3").unwrap();
        assert_eq!((config.get_ssl_mode(), config.get_password()), (SslMode::Require, Some(&b"pa?ss"[..])));
        assert_eq!(options["sslrootcert"], "/a b.crt");
        for (query, reason) in [
            ("sslmode=verify-ca", "needs sslrootcert"),
            ("sslmode=on", "unknown sslmode"),
            ("sslcert=a", "go together"),
            ("pgbouncer=true", "unknown option `pgbouncer`"),
        ] {
            let error = parse(&format!("postgres://u:secret@db/x?{query}")).unwrap_err().to_string();
            assert!(error.contains(reason) && !error.contains("secret"), "{error}");
        }
    }
}
