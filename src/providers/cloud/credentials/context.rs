//! The files, programs, HTTP and cryptography that finding credentials needs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

use crate::http::{client_only_for, root_cause};

/// A metadata server is on the machine's own link, so it answers at once or is not there.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// This machine.
#[derive(Debug)]
pub(crate) struct Host;

/// A blank variable counts as unset, as it does in the vendors' SDKs.
pub(crate) fn context() -> Context {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let envs = variables.filter(|(_, value)| !value.trim().is_empty()).collect();
    Context::new()
        .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
        .with_file_read(Host)
        .with_http_send(Host)
        .with_command_execute(Programs::default())
        .with_crypto(Host)
}

impl FileRead for Host {
    /// These files are small, and reading them at once lets a provider be set up outside a runtime.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|cause| Error::config_invalid(format!("cannot read {path}: {cause}")).with_source(cause))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let request = reqwest::Request::try_from(request)
            .map_err(|_| Error::config_invalid("the address of a token service is not a URL"))?;
        // The rest of the URL may hold a token.
        let origin = request.url().origin().ascii_serialization();
        let failed = |error: reqwest::Error| {
            Error::unexpected(format!("cannot reach {origin}: {}", root_cause(&error.without_url())))
                .set_retryable(true)
        };
        let mut client = client_only_for(request.url())
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        // Only metadata servers speak plain HTTP. A proxy would answer with the identity of its own machine.
        if request.url().scheme() == "http" {
            client = client.no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT);
        }
        let mut response = client.build().map_err(failed)?.execute(request).await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend(chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                return Err(Error::unexpected(format!("{origin} sent over {MAX_RESPONSE_BYTES} bytes")));
            }
        }
        let mut whole = http::Response::new(body.into());
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        Ok(whole)
    }
}

/// Runs programs, with no directory on their `PATH` that is in one of these workspaces, where an agent can write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Programs {
    pub(crate) workspaces: Vec<PathBuf>,
}

impl Programs {
    /// A workspace that contains the home directory does not count, since the user's own programs are there too.
    fn is_in_workspace(&self, dir: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let home = std::env::home_dir().map(|home| real(&home)).unwrap_or_default();
        let mut workspaces = self.workspaces.iter().map(|workspace| real(workspace));
        workspaces
            .any(|top| !home.starts_with(&top) && (dir.starts_with(&top) || real(dir).starts_with(&top)))
    }
}

impl CommandExecute for Programs {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        if let Some(path) = std::env::var_os("PATH") {
            let dirs = std::env::split_paths(&path).filter(|dir| !self.is_in_workspace(dir));
            command.env("PATH", std::env::join_paths(dirs).unwrap_or_default());
        }
        // The current directory may be a workspace, where an agent could leave a file for the program to load.
        command.args(args).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await.map_err(|cause| {
            let message = format!("cannot run `{program}`: {cause}");
            if cause.kind() == ErrorKind::NotFound {
                Error::command_unavailable(message)
            } else {
                Error::unexpected(message)
            }
        })?;
        // Errors quote this, and the real output may hold a secret that cannot be redacted.
        let stderr = format!("run `{program}` yourself to see why").into();
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(sha1_smol::Sha1::from(input).digest().bytes())
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, _key: &[u8], _input: &[u8]) -> Result<[u8; 20]> {
        Err(Error::config_invalid("HMAC-SHA1 is not supported"))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        let mac =
            Hmac::<Sha256>::new_from_slice(key).map_err(|cause| Error::unexpected(cause.to_string()))?;
        Ok(mac.chain_update(input).finalize().into_bytes().into())
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let sign = || {
            let key = PrivateKeyDer::from_pem_slice(private_key_pem).ok()?;
            let key =
                rustls::crypto::aws_lc_rs::default_provider().key_provider.load_private_key(key).ok()?;
            key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])?.sign(message).ok()
        };
        sign().ok_or_else(|| Error::credential_invalid("the private key is not an RSA key in PEM format"))
    }
}
