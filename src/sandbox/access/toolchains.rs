//! Finds the system and toolchain directories that commands need in order to run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::sandbox::environment::{self, Variables};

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
/// These are hidden because root could read them.
const SYSTEM_SECRETS: [&str; 6] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/ssh"];

/// The variable that names each toolchain's home, and its default below the user's home.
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
/// What a program in `PREFIX/bin` needs from `PREFIX`. The rest is not shown, since it may be a home or a project.
const BESIDE_BIN: [&str; 9] =
    ["lib", "lib64", "libexec", "include", "conf", "ssl", "pkg", "Cellar", "pyvenv.cfg"];
/// These are often links into a prefix that is not on `PATH`.
const LINKED: [&str; 4] = ["git", "python3", "node", "cargo"];

pub(crate) static TOOLCHAINS: LazyLock<Toolchains> = LazyLock::new(Toolchains::find);

pub(crate) struct Toolchains {
    /// Each directory comes with the `PATH` entry or the variable's value that led to it.
    pub(crate) dirs: Vec<(PathBuf, PathBuf)>,
    pub(crate) secrets: Vec<PathBuf>,
    /// Commands have another `HOME`, so these variables tell them where the toolchains are.
    pub(crate) variables: Variables,
}

impl Toolchains {
    fn find() -> Self {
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
            let dir = named(name).unwrap_or(home.join(default));
            if !dir.is_dir() {
                continue;
            }
            variables.push((name.into(), dir.to_string_lossy().into()));
            secrets.extend(["credentials", "credentials.toml"].map(|file| dir.join(file)));
            let configs = ["config", "config.toml"].map(|file| dir.join(file));
            secrets.extend(configs.into_iter().filter(|file| holds_token(file)));
            whole.push(dir);
        }
        if home.join(".local/lib").is_dir() {
            variables.push(("PYTHONUSERBASE".into(), home.join(".local").to_string_lossy().into()));
        }
        let mut dirs: Vec<_> = whole.into_iter().map(|dir| (dir.clone(), dir)).collect();
        for on_path in environment::path_dirs() {
            let linked = LINKED
                .iter()
                .filter_map(|name| Some(on_path.join(name).canonicalize().ok()?.parent()?.to_owned()));
            for bin in linked.chain([on_path.clone()]) {
                let prefix = bin.parent().filter(|_| bin.ends_with("bin"));
                let beside = prefix.into_iter().flat_map(|prefix| BESIDE_BIN.map(|name| prefix.join(name)));
                dirs.extend(beside.chain([bin.clone()]).map(|dir| (dir, on_path.clone())));
            }
        }
        dirs.retain(|(dir, _)| dir.canonicalize().is_ok_and(|real| !home.starts_with(real)));
        dirs.sort();
        dirs.dedup();
        let secrets = secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
        Self { dirs, secrets, variables }
    }
}

fn holds_token(config: &Path) -> bool {
    let is_token = |line: &str| line.split_once('=').is_some_and(|(key, _)| key.trim().ends_with("token"));
    std::fs::read_to_string(config).is_ok_and(|text| text.lines().any(is_token))
}
