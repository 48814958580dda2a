//! TLS for the store's connections.
//!
//! As in libpq, a connection is encrypted where it can be, and its server is verified only if that is asked for.

mod verifier;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, InconsistentKeys, SupportedProtocolVersion};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::verifier::Verifier;
use super::parameters::{ParameterError, Parameters};
use crate::BoxError;

#[derive(Clone)]
pub(super) struct Tls {
    pub(super) mode: SslMode,
    trust: Trust,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_host_name: bool,
}

/// Which server certificates are accepted.
#[derive(Clone)]
enum Trust {
    Any,
    /// The host's name is always checked, since anyone can get a certificate from a public authority.
    System,
    File {
        roots: PathBuf,
        revocations: Option<PathBuf>,
        checks_name: bool,
    },
}

/// The files of a client certificate.
#[derive(Clone)]
struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TlsError {
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: BoxError },
    #[error("{}: it holds no {expected} in PEM", path.display())]
    Empty { path: PathBuf, expected: &'static str },
    #[error("{}: it is not the key of the certificate in `sslcert`", .0.display())]
    WrongKey(PathBuf),
}

impl Tls {
    pub(super) fn of(parameters: &Parameters) -> Result<Self, ParameterError> {
        let file = |name, default| parameters.get(name).map(PathBuf::from).or_else(|| users_file(default));
        let roots = file("sslrootcert", "root.crt");
        let has_system_roots = roots.as_deref() == Some(Path::new("system"));
        let trust = |checks_name, without_roots| match roots.clone() {
            Some(_) if has_system_roots => Trust::System,
            Some(roots) => Trust::File { roots, revocations: file("sslcrl", "root.crl"), checks_name },
            None => without_roots,
        };
        // libpq would go on unencrypted if the check failed, which defeats a root certificate that the URL names.
        let demands_check = has_system_roots || parameters.is_in_url("sslrootcert");
        // libpq still honours this older variable.
        let is_required = std::env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1'));
        let default = if is_required { "require" } else { "prefer" };
        let (mode, trust) = match parameters.get("sslmode").unwrap_or(default.into()).to_lowercase().as_str()
        {
            "disable" => (SslMode::Disable, Trust::Any),
            "allow" | "prefer" if !demands_check => (SslMode::Prefer, Trust::Any),
            "allow" | "prefer" | "require" => (SslMode::Require, trust(false, Trust::Any)),
            "verify-ca" => (SslMode::Require, trust(false, Trust::System)),
            "verify-full" => (SslMode::Require, trust(true, Trust::System)),
            _ => {
                return Err(
                    parameters.invalid("sslmode", "disable, prefer, require, verify-ca or verify-full")
                );
            }
        };
        if matches!(trust, Trust::System) && parameters.get("sslcrl").is_some() {
            return Err(parameters.invalid("sslcrl", "given with a file in `sslrootcert`"));
        }
        let identity = file("sslcert", "postgresql.crt").map(|certificate| {
            let key = file("sslkey", "postgresql.key").unwrap_or_else(|| certificate.clone());
            Identity { certificate, key }
        });
        let sends_host_name = parameters.get("sslsni").is_none_or(|value| value != "0");
        Ok(Self { mode, trust, identity, versions: versions(parameters)?, sends_host_name })
    }

    /// Reads the files, so it blocks. Each connection calls it, and so gets certificates that have been renewed.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, TlsError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let is_used = self.mode != SslMode::Disable;
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&self.versions)?;
        let builder = match &self.trust {
            Trust::System if is_used => builder.with_platform_verifier()?,
            Trust::File { roots: path, revocations, checks_name } if is_used => {
                let revocations =
                    revocations.as_ref().map(|path| read(path, "revocation list")).transpose()?;
                let roots = read(path, "certificate")?;
                let verifier =
                    Verifier::trusting(&provider, roots, revocations.unwrap_or_default(), *checks_name)
                        .map_err(|cause| TlsError::File { path: path.clone(), cause })?;
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            _ => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Verifier::accepting_any(&provider))),
        };
        let mut config = match self.identity.as_ref().filter(|_| is_used) {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.load(&provider)?)),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_host_name;
        // A server insists on this with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Identity {
    fn load(&self, provider: &CryptoProvider) -> Result<SingleCertAndKey, TlsError> {
        let chain: Vec<CertificateDer<'_>> = read(&self.certificate, "certificate")?;
        let key: PrivateKeyDer<'_> = read(&self.key, "unencrypted private key")?.swap_remove(0);
        let key = provider.key_provider.load_private_key(key);
        let key = key.map_err(|cause| TlsError::File { path: self.key.clone(), cause: cause.into() })?;
        let certified = CertifiedKey::new(chain, key);
        // Any other error means a certificate that rustls cannot parse, such as X.509 version 1. Servers accept those.
        if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(TlsError::WrongKey(self.key.clone()));
        }
        Ok(certified.into())
    }
}

/// Reads all the items of one kind from a PEM file. There is at least one.
fn read<T: PemObject>(path: &Path, expected: &'static str) -> Result<Vec<T>, TlsError> {
    let items: Result<Vec<T>, pem::Error> = T::pem_file_iter(path).and_then(Iterator::collect);
    let items = items.map_err(|cause| TlsError::File { path: path.into(), cause: cause.into() })?;
    if items.is_empty() { Err(TlsError::Empty { path: path.into(), expected }) } else { Ok(items) }
}

/// The file that libpq uses by default, if it exists.
fn users_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>, ParameterError> {
    let bound = |name| parameters.get(name).map(|version| version.to_lowercase());
    let has_older = match bound("ssl_min_protocol_version").as_deref() {
        None | Some("tlsv1" | "tlsv1.1" | "tlsv1.2") => true,
        Some("tlsv1.3") => false,
        Some(_) => return Err(parameters.invalid("ssl_min_protocol_version", "TLSv1.2 or TLSv1.3")),
    };
    match (has_older, bound("ssl_max_protocol_version").as_deref()) {
        (true, None | Some("tlsv1.3")) => Ok(vec![&TLS13, &TLS12]),
        (false, None | Some("tlsv1.3")) => Ok(vec![&TLS13]),
        (true, Some("tlsv1.2")) => Ok(vec![&TLS12]),
        _ => {
            Err(parameters
                .invalid("ssl_max_protocol_version", "TLSv1.2 or TLSv1.3, and not below the minimum"))
        }
    }
}
