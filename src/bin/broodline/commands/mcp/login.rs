//! `broodline mcp login` and `logout`, for the remote servers in the config.

use std::process::Stdio;
use std::time::Duration;

use broodline::app::App;
use broodline::tools::{McpLogin, McpLoginError};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::error::CliError;
use crate::ui::terminal;

const CONSENT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(super) async fn login(app: &App, name: &str, no_browser: bool) -> Result<(), CliError> {
    let server = app.mcp_server(&app.load_config()?, name)?;
    let failed = |error| failure(&format!("cannot log in to `{name}`"), &error);
    let login = server.begin_login().await.map_err(failed)?;
    terminal::eprint(&format!(
        "To log in to `{name}`, open this address:\n\n{}\n\n\
         If the browser is on another machine, it ends at a page that fails to load. Paste that page's address here.",
        login.url()
    ));
    if !no_browser {
        open_browser(login.url());
    }
    let finished = tokio::time::timeout(CONSENT_TIMEOUT, finish(&login)).await;
    finished
        .map_err(|_| CliError::Failed("the login was not finished within 10 minutes".into()))?
        .map_err(failed)?;
    let tools =
        server.tools().await.map_err(|error| CliError::Failed(format!("the login is saved. {error}")))?;
    Ok(terminal::print(&format!("Logged in to `{name}`. Tools: {}.", tools.len()))?)
}

pub(super) async fn logout(app: &App, name: &str) -> Result<(), CliError> {
    let server = app.mcp_server(&app.load_config()?, name)?;
    let had_login =
        server.logout().await.map_err(|error| failure(&format!("cannot log out of `{name}`"), &error))?;
    let outcome =
        if had_login { format!("Logged out of `{name}`.") } else { format!("`{name}` has no login.") };
    Ok(terminal::print(&outcome)?)
}

/// Takes the redirect from the browser or from stdin, whichever gives it first.
async fn finish(login: &McpLogin) -> Result<(), McpLoginError> {
    let mut from_browser = std::pin::pin!(login.redirected());
    let mut pasted = BufReader::new(tokio::io::stdin()).lines();
    loop {
        let redirect = tokio::select! {
            redirect = &mut from_browser => return login.finish(&redirect?).await,
            Ok(Some(line)) = pasted.next_line() => line,
        };
        match login.finish(&redirect).await {
            Err(error @ McpLoginError::WrongRedirect) => {
                terminal::eprint(&format!("warning: {error}; paste all of it"))
            }
            finished => return finished,
        }
    }
}

/// The address has been printed, so a failure needs no message.
fn open_browser(url: &str) {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let program = match variable("BROWSER") {
        Some(program) => program,
        None if cfg!(target_os = "macos") => "open".into(),
        None if variable("DISPLAY").or_else(|| variable("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => return,
    };
    let mut command = tokio::process::Command::new(program);
    if let Err(error) =
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    {
        tracing::debug!(%error, "the browser was not opened");
    }
}

fn failure(what: &str, error: &McpLoginError) -> CliError {
    let message = format!("{what}: {error}");
    match error {
        McpLoginError::NotApplicable | McpLoginError::BadRedirectUrl => CliError::Usage(message),
        _ => CliError::Failed(message),
    }
}
