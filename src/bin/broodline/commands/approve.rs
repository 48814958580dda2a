//! `broodline approve`: listing and answering requests for approval, from any terminal.

use broodline::app::{App, find_session};
use broodline::report::wording;
use broodline::{Consent, Supervisor};
use clap::Args;

use crate::commands::control;
use crate::error::CliError;
use crate::ui::terminal;

#[derive(Args)]
pub(crate) struct ApproveOptions {
    /// The session that waits, or one of its ancestors
    target: Option<String>,
    /// once; always, for exactly this in this store; or deny
    #[arg(default_value = "once", value_parser = consent)]
    consent: Consent,
    /// Only if this is still the number of its request
    #[arg(long, value_name = "N", requires = "target")]
    request: Option<u32>,
    /// Revoke the `always` approvals that contain this text
    #[arg(long, value_name = "TEXT", conflicts_with = "target")]
    revoke: Option<String>,
}

fn consent(text: &str) -> Result<Consent, &'static str> {
    serde_json::from_value(text.to_lowercase().trim_start_matches("allow-").into())
        .map_err(|_| "expected once, always or deny")
}

pub(crate) async fn approve(app: &App, options: ApproveOptions) -> Result<(), CliError> {
    let supervisor = app.open_read_only().await?;
    if let Some(text) = options.revoke {
        return revoke(&supervisor, &text).await;
    }
    let Some(target) = options.target else { return list(app, &supervisor).await };
    let session = find_session(&supervisor, &target).await?;
    let mut open = session.approvals().await?;
    if open.iter().any(|approval| approval.session == session.id()) {
        open.retain(|approval| approval.session == session.id());
    }
    open.retain(|approval| options.request.is_none_or(|number| number == approval.number));
    match open.as_slice() {
        [] => Err(CliError::Failed(format!(
            "`{target}` is not waiting for that approval; `{}` lists what is",
            app.command_line("approve")
        ))),
        [approval] => {
            let receipt = supervisor.answer_approval(approval, options.consent).await?;
            let detail = wording::permission_detail(&approval.permission);
            terminal::print(&format!("receipt {}: {}:\n{detail}", receipt.id(), options.consent))?;
            control::mention_if_orphaned(app, &supervisor, session.row().await?.spec.tree).await;
            Ok(())
        }
        several => Err(CliError::Failed(format!(
            "several requests wait below `{target}`; name one:\n{}",
            app.approval_hints(&supervisor, several).await
        ))),
    }
}

async fn list(app: &App, supervisor: &Supervisor) -> Result<(), CliError> {
    let mut open = Vec::new();
    for root in supervisor.page(broodline::Listing::Unfinished, None, usize::MAX).await?.into_iter().rev() {
        open.extend(supervisor.handle(root).approvals().await?);
    }
    if open.is_empty() {
        terminal::eprint("Nothing waits for approval.");
    } else {
        terminal::print(&app.approval_hints(supervisor, &open).await)?;
    }
    for permission in supervisor.standing_approvals().await? {
        let detail = wording::permission_detail(&permission);
        terminal::print(&format!("Always allowed to {}:\n{detail}", permission.action))?;
    }
    Ok(())
}

async fn revoke(supervisor: &Supervisor, text: &str) -> Result<(), CliError> {
    let mut standing = supervisor.standing_approvals().await?;
    standing.retain(|permission| permission.detail.contains(text));
    if standing.is_empty() {
        return Err(CliError::Failed(format!("nothing that is always allowed holds `{text}`")));
    }
    for permission in &standing {
        supervisor.revoke_approval(permission).await?;
        terminal::print(&format!("Revoked:\n{}", wording::permission_detail(permission)))?;
    }
    Ok(())
}
