//! Keeps a check that names the main checkout from running that checkout's code, where no mount covers it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::sandbox::access::checkouts::Checkouts;
use crate::sandbox::error::StartError;

const SCRIPT_EXTENSIONS: [&str; 10] = ["py", "js", "cjs", "mjs", "ts", "rb", "php", "sh", "toml", "mk"];

/// Puts the worktree's path in place of each that leads to an origin's code. The paths of data and logs stay.
pub(super) fn redirect(command: &str, checkouts: &Checkouts) -> Result<String, StartError> {
    let redirected = checkouts.replace_in(command, |_, origin, after| {
        let word = after.split(|c: char| c.is_whitespace() || "'\"`;:&|<>()".contains(c)).next();
        leads_to_code(&origin.join(word.unwrap_or_default().trim_start_matches('/')), checkouts)
    });
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@,".contains(c);
    if redirected != command && !checkouts.own.to_string_lossy().chars().all(is_plain) {
        return Err(StartError::NamesMainCheckout(checkouts.main().into()));
    }
    Ok(redirected)
}

fn leads_to_code(path: &Path, checkouts: &Checkouts) -> bool {
    if checkouts.origin_of(path).is_none() || path.iter().any(|part| part == ".git") {
        return false;
    }
    let is_script = path.extension().is_some_and(|it| SCRIPT_EXTENSIONS.iter().any(|known| it == *known));
    match path.metadata() {
        Ok(found) if found.is_dir() => checkouts.own_path(path).exists(),
        Ok(found) => is_script || found.permissions().mode() & 0o111 != 0,
        // The shell may expand it to anything.
        Err(_) => is_script || path.to_string_lossy().contains(['*', '?', '[', '{', '$']),
    }
}
