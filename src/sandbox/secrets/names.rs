//! Which files are taken for secrets, by their names and for keys by their content.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// One of these between the dots of its name makes a `.env` file an example.
const EXAMPLE_WORDS: [&str; 9] =
    ["example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"];
/// Certificates have these too, so the content decides.
const KEY_EXTENSIONS: [&str; 6] = ["pem", "key", "p8", "ppk", "asc", "priv"];
/// These are binary, and exist to hold a private key.
const KEY_STORE_EXTENSIONS: [&str; 2] = ["p12", "pfx"];
/// One of these in the name of a JSON file, or of a file with no extension, has its content looked at.
const KEY_WORDS: [&str; 9] =
    ["key", "id_", "rsa", "ecdsa", "ed25519", "credential", "secret", "account", "adminsdk"];
/// A bundle may have a chain of certificates before its key.
const MAX_SNIFFED_BYTES: u64 = 64 << 10;

#[derive(PartialEq)]
enum Kind {
    Environment,
    KeyStore,
    PossibleKey,
}

/// Whether a file of this name could be a secret.
pub(super) fn is_suspect(name: &OsStr) -> bool {
    kind(name).is_some()
}

/// The file that holds the secret, if this is one or a link to one. Git is not asked here.
pub(super) fn secret_at(path: &Path) -> Option<PathBuf> {
    let kind = kind(path.file_name()?)?;
    let real = path.canonicalize().ok().filter(|real| real.is_file())?;
    let is_secret = match kind {
        Kind::Environment => !is_example(&lowercase(real.file_name()?)),
        // Vendored packages bring keys for their own tests.
        _ if path.iter().any(|folder| folder == "vendor") => false,
        Kind::KeyStore => true,
        Kind::PossibleKey => holds_private_key(&real),
    };
    is_secret.then_some(real)
}

fn kind(name: &OsStr) -> Option<Kind> {
    let name = lowercase(name);
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    let has_env_prefix = name
        .strip_prefix(".env")
        .is_some_and(|rest| rest == "rc" || !rest.starts_with(char::is_alphanumeric));
    if has_env_prefix || extension == Some("env") {
        return (!is_example(&name)).then_some(Kind::Environment);
    }
    match extension {
        Some(extension) if KEY_STORE_EXTENSIONS.contains(&extension) => Some(Kind::KeyStore),
        Some(extension) if KEY_EXTENSIONS.contains(&extension) => Some(Kind::PossibleKey),
        None | Some("json") if KEY_WORDS.iter().any(|word| name.contains(word)) => Some(Kind::PossibleKey),
        _ => None,
    }
}

fn lowercase(name: &OsStr) -> String {
    name.to_string_lossy().to_ascii_lowercase()
}

fn is_example(name: &str) -> bool {
    name.split(['.', '-', '_']).any(|word| EXAMPLE_WORDS.contains(&word))
}

fn holds_private_key(path: &Path) -> bool {
    // A command may have swapped the file for a pipe, which must not block us.
    let Ok(file) = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
    else {
        return false;
    };
    let mut start = Vec::new();
    if std::fs::File::from(file).take(MAX_SNIFFED_BYTES).read_to_end(&mut start).is_err() {
        return false;
    }
    // Programs that handle keys hold the same words.
    if crate::text::is_binary(&start) || start.starts_with(b"#!") {
        return false;
    }
    let text = String::from_utf8_lossy(&start);
    let mut labels = text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));
    text.starts_with("PuTTY-User-Key-File-") || labels.any(|(label, _)| label.contains("PRIVATE KEY"))
}
