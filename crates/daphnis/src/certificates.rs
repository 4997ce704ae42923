//! `daphnis certificates` keeps a private authority in a folder, and issues certificates with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Permissions,
    io::Write,
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use daphnis_model::time::{DAY, Millis, SECOND, WallTime, to_the_second};
use daphnis_service::expiry_of;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde::Serialize;
use x509_parser::extensions::GeneralName;

use crate::{
    cli::{Global, security::Certificates},
    files::read_text,
    output,
};

const AUTHORITY: &str = "ca";
const AUTHORITY_LIFE: Millis = 3650 * DAY;
/// This is longer than the notice that the alert gives, so running the command again always ends the alert.
const RENEWED_WITHIN: Millis = 60 * DAY;

#[derive(Serialize)]
struct Row {
    name: String,
    hosts: BTreeSet<String>,
    expires_at: String,
    /// This run has made or renewed it.
    is_new: bool,
}

struct Folder<'a> {
    path: &'a Path,
    now: WallTime,
}

pub fn run(global: &Global, Certificates { folder, wanted, renew, valid_for }: Certificates) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.with_context(|| format!("cannot create {}", folder.display()))?;
    let folder = Folder { path: &folder, now: daphnis_clock::wall() };
    let present = folder.certificates()?;
    let (issuer, is_new) = folder.authority(!present.is_empty(), valid_for.0)?;
    let mut rows = vec![folder.row(AUTHORITY, BTreeSet::new(), is_new)?];
    for (name, hosts) in present.clone().into_iter().chain(wanted).collect::<BTreeMap<_, _>>() {
        let is_due = renew || present.get(&name) != Some(&hosts) || folder.expires_within(&name, RENEWED_WITHIN)?;
        if is_due {
            folder.issue(&issuer, &name, &hosts, valid_for.0).with_context(|| format!("cannot issue `{name}`"))?;
        }
        rows.push(folder.row(&name, hosts, is_due)?);
    }
    if global.json {
        return output::json(&rows);
    }
    let cells = |Row { name, hosts, expires_at, is_new }| {
        [name, if is_new { "issued" } else { "kept" }.into(), expires_at, Vec::from_iter(hosts).join(",")]
    };
    output::table(["NAME", "RESULT", "EXPIRES", "HOSTS"], rows.into_iter().map(cells))
}

impl Folder<'_> {
    fn file(&self, name: &str, ending: &str) -> std::path::PathBuf {
        self.path.join(format!("{name}.{ending}"))
    }

    fn row(&self, name: &str, hosts: BTreeSet<String>, is_new: bool) -> Result<Row> {
        Ok(Row { name: name.into(), hosts, expires_at: to_the_second(expiry_of(&self.file(name, "crt"))?.at), is_new })
    }

    fn expires_within(&self, name: &str, time: Millis) -> Result<bool> {
        let file = self.file(name, "crt");
        Ok(!file.try_exists()? || expiry_of(&file)?.at < self.now + time)
    }

    /// Returns the hosts of each certificate that the folder has.
    fn certificates(&self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut found = BTreeMap::new();
        for entry in self.path.read_dir()? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".crt"));
            if let Some(name) = name.filter(|name| *name != AUTHORITY) {
                found.insert(name.into(), hosts_of(&path).with_context(|| format!("cannot read {}", path.display()))?);
            }
        }
        Ok(found)
    }

    /// An authority that would expire before a new certificate is renewed. It keeps its key and its name, so that every
    /// certificate is trusted with the old `ca.crt` and with the new one.
    fn authority(&self, has_certificates: bool, valid_for: Millis) -> Result<(Issuer<'static, KeyPair>, bool)> {
        let (key_file, file) = (self.file(AUTHORITY, "key"), self.file(AUTHORITY, "crt"));
        ensure!(
            key_file.try_exists()? || !(has_certificates || file.try_exists()?),
            "{} is missing; put it back, because no process would trust a new authority",
            key_file.display()
        );
        let key = self.key(AUTHORITY)?;
        ensure!(
            !file.try_exists()? || has_key(&file, &key)?,
            "{} is not the key of {}; put the right one back",
            key_file.display(),
            file.display()
        );
        let is_due = self.expires_within(AUTHORITY, valid_for)?;
        if is_due {
            let mut params = self.params(Vec::new(), "", AUTHORITY_LIFE.max(2 * valid_for))?;
            // Two authorities must differ in their names, or a process that trusts both could try the wrong one.
            let id: String = key.public_key_raw().iter().rev().take(4).map(|byte| format!("{byte:02x}")).collect();
            params.distinguished_name.push(DnType::CommonName, format!("Daphnis authority {id}"));
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            self.write(AUTHORITY, "crt", &params.self_signed(&key)?.pem())?;
        }
        Ok((Issuer::from_ca_cert_pem(&read_text(&file)?, key)?, is_due))
    }

    /// A renewal keeps the key. So a server that reads its two files while they are replaced never gets a wrong pair.
    fn issue(&self, issuer: &Issuer<'_, KeyPair>, name: &str, hosts: &BTreeSet<String>, life: Millis) -> Result<()> {
        let (key, mut params) = (self.key(name)?, self.params(hosts.iter().cloned().collect(), name, life)?);
        (params.is_ca, params.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // The members of ZooKeeper show their certificates to each other, as servers and as clients.
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.signed_by(&key, issuer)?.pem();
        self.write(name, "pem", &(key.serialize_pem() + &certificate))?;
        self.write(name, "crt", &certificate)
    }

    fn params(&self, hosts: Vec<String>, name: &str, life: Millis) -> Result<CertificateParams> {
        let time = |at: WallTime| time::OffsetDateTime::from_unix_timestamp(at.0 / SECOND);
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        // The serial number would otherwise come from the key, and so stay the same in a renewal.
        params.serial_number = Some((daphnis_store::new_uid().0 >> 1).to_be_bytes().to_vec().into());
        // A host whose clock is behind must accept it too.
        (params.not_before, params.not_after) = (time(self.now - DAY)?, time(self.now + life)?);
        Ok(params)
    }

    fn key(&self, name: &str) -> Result<KeyPair> {
        let file = self.file(name, "key");
        if !file.try_exists()? {
            self.write(name, "key", &KeyPair::generate()?.serialize_pem())?;
        }
        KeyPair::from_pem(&read_text(&file)?).with_context(|| format!("{} holds no key in PEM", file.display()))
    }

    /// Only the owner may read a file that has a key.
    fn write(&self, name: &str, ending: &str, text: &str) -> Result<()> {
        let write = || {
            let mode = Permissions::from_mode(if ending == "crt" { 0o644 } else { 0o600 });
            let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(self.path)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(self.file(name, ending)).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", self.file(name, ending).display()))
    }
}

fn read_pem(file: &Path) -> Result<x509_parser::pem::Pem> {
    Ok(x509_parser::pem::parse_x509_pem(&std::fs::read(file)?).ok().context("it is not in PEM")?.1)
}

fn has_key(file: &Path, key: &KeyPair) -> Result<bool> {
    let pem = read_pem(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(*pem.parse_x509()?.public_key().subject_public_key.data == *key.public_key_raw())
}

fn hosts_of(file: &Path) -> Result<BTreeSet<String>> {
    let pem = read_pem(file)?;
    let certificate = pem.parse_x509()?;
    let host = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    let names = certificate.subject_alternative_name()?.map(|names| &names.value.general_names);
    Ok(names.into_iter().flatten().filter_map(host).collect())
}
