//! The folders outside the workspace that a command needs to run at all.

use std::path::{Path, PathBuf};

use super::environment::{self, Variables};

const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/nix/store",
    "/run/current-system",
];
/// Root could read these.
const SYSTEM_SECRETS: [&str; 6] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/ssh"];

/// The variable that names a toolchain's home, and its default below the user's.
const HOMES: [(&str, &str); 11] = [
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("NVM_DIR", ".nvm"),
    ("VOLTA_HOME", ".volta"),
    ("RBENV_ROOT", ".rbenv"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ("UV_TOOL_DIR", ".local/share/uv/tools"),
    ("PIPX_HOME", ".local/share/pipx"),
];
/// What a program in `PREFIX/bin` looks for in `PREFIX`. The prefix itself may be a home, or a project.
const BESIDE_BIN: [&str; 9] =
    ["lib", "lib64", "libexec", "include", "conf", "ssl", "pkg", "Cellar", "pyvenv.cfg"];
/// These are often links into a prefix that is not on `PATH`.
const LINKED: [&str; 4] = ["git", "python3", "node", "cargo"];

pub(super) struct Toolchains {
    /// Each with the part of `PATH`, or the variable's value, that led to it.
    pub(super) folders: Vec<(PathBuf, PathBuf)>,
    pub(super) secrets: Vec<PathBuf>,
    /// Commands have another `HOME`, so they are told where the toolchains' homes are.
    pub(super) variables: Variables,
}

impl Toolchains {
    pub(super) fn find() -> Self {
        let home = std::env::home_dir().unwrap_or_default();
        let named = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let mut secrets: Vec<_> = SYSTEM_SECRETS.map(PathBuf::from).into();
        let mut variables = Variables::new();
        let mut whole: Vec<_> = SYSTEM.map(PathBuf::from).into();
        whole.extend(Path::new("/etc/resolv.conf").canonicalize());
        whole.extend(
            ["JAVA_HOME", "VIRTUAL_ENV", "SSL_CERT_DIR", "SSL_CERT_FILE"].into_iter().filter_map(named),
        );
        for (name, default) in HOMES {
            let Some(folder) =
                Some(named(name).unwrap_or(home.join(default))).filter(|folder| folder.is_dir())
            else {
                continue;
            };
            variables.push((name.into(), folder.to_string_lossy().into()));
            secrets.extend(["credentials", "credentials.toml"].map(|file| folder.join(file)));
            secrets.extend(
                ["config", "config.toml"]
                    .map(|file| folder.join(file))
                    .into_iter()
                    .filter(|file| holds_token(file)),
            );
            whole.push(folder);
        }
        if home.join(".local/lib").is_dir() {
            variables.push(("PYTHONUSERBASE".into(), home.join(".local").to_string_lossy().into()));
        }
        let mut folders: Vec<_> = whole.into_iter().map(|folder| (folder.clone(), folder)).collect();
        for on_path in environment::path_folders() {
            let linked = LINKED
                .iter()
                .filter_map(|name| Some(on_path.join(name).canonicalize().ok()?.parent()?.to_owned()));
            for bin in linked.chain([on_path.clone()]) {
                let prefix = bin.parent().filter(|_| bin.ends_with("bin"));
                let beside = prefix.into_iter().flat_map(|prefix| BESIDE_BIN.map(|name| prefix.join(name)));
                folders.extend(beside.chain([bin.clone()]).map(|folder| (folder, on_path.clone())));
            }
        }
        folders.retain(|(folder, _)| folder.canonicalize().is_ok_and(|real| !home.starts_with(real)));
        folders.sort();
        folders.dedup();
        Self {
            folders,
            secrets: secrets.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            variables,
        }
    }
}

fn holds_token(config: &Path) -> bool {
    let is_token = |line: &str| line.split_once('=').is_some_and(|(key, _)| key.trim().ends_with("token"));
    std::fs::read_to_string(config).is_ok_and(|text| text.lines().any(is_token))
}
