//! Bringing requests for approval to the user: at this terminal, or by `broodline approve` from any.

use std::time::Duration;

use broodline::app::{App, find_session};
use broodline::report::wording;
use broodline::{Approval, Consent, Error, Handle, Row, Status, Supervisor, WaitReason};
use futures_util::future::try_join_all;

use crate::args::ApproveOptions;
use crate::commands::control;
use crate::stop::Stop;
use crate::ui::questions;
use crate::ui::terminal;

const POLL: Duration = Duration::from_millis(200);

pub(crate) async fn approve(app: &App, options: ApproveOptions) -> Result<(), Stop> {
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
        [] => Err(Stop::Failed(format!(
            "`{target}` is not waiting for that approval; `{}` lists what is",
            app.command_line("approve")
        ))),
        [approval] => {
            let receipt = supervisor.answer_approval(approval, options.consent).await?;
            terminal::print(&format!(
                "receipt {}: {}:\n{}",
                receipt.id(),
                options.consent,
                wording::permission_detail(&approval.permission)
            ))?;
            control::mention_if_orphaned(app, &supervisor, session.row().await?.spec.tree).await;
            Ok(())
        }
        several => Err(Stop::Failed(format!(
            "several requests wait below `{target}`; name one:\n{}",
            app.approval_hints(&supervisor, several).await
        ))),
    }
}

async fn list(app: &App, supervisor: &Supervisor) -> Result<(), Stop> {
    let mut open = Vec::new();
    for root in supervisor.page(broodline::Listing::Unfinished, None, usize::MAX).await?.into_iter().rev() {
        open.extend(supervisor.handle(root).approvals().await?);
    }
    match open.is_empty() {
        true => terminal::note("Nothing waits for approval."),
        false => terminal::print(&app.approval_hints(supervisor, &open).await)?,
    }
    let standing = supervisor.standing_approvals().await?;
    Ok(standing.iter().try_for_each(|permission| {
        terminal::print(&format!(
            "Always allowed to {}:\n{}",
            permission.action,
            wording::permission_detail(permission)
        ))
    })?)
}

async fn revoke(supervisor: &Supervisor, text: &str) -> Result<(), Stop> {
    let mut standing = supervisor.standing_approvals().await?;
    standing.retain(|permission| permission.detail.contains(text));
    if standing.is_empty() {
        return Err(Stop::Failed(format!("nothing that is always allowed holds `{text}`")));
    }
    for permission in &standing {
        supervisor.revoke_approval(permission).await?;
        terminal::print(&format!("Revoked:\n{}", wording::permission_detail(permission)))?;
    }
    Ok(())
}

async fn describe(supervisor: &Supervisor, approval: &Approval) -> String {
    let row = supervisor.row(approval.session).await;
    row.map_or_else(
        |error| error.to_string(),
        |row| wording::approval_request(&row.spec, &approval.permission),
    )
}

/// Puts each request of these trees to the user. With no terminal it returns instead, once nothing else
/// can go on, with what waits and how to answer it.
pub(crate) async fn attend(app: &App, supervisor: &Supervisor, roots: &[Handle]) -> Result<String, Error> {
    let attend_one = async |root: &Handle| {
        while let Some(approval) = root.next_approval().await? {
            if !questions::can_ask() || !ask(supervisor, root, &approval).await? {
                return Ok(true);
            }
        }
        Ok::<_, Error>(false)
    };
    loop {
        let mut trees: futures_util::stream::FuturesUnordered<_> = roots.iter().map(attend_one).collect();
        loop {
            match futures_util::StreamExt::next(&mut trees).await.transpose()? {
                Some(true) => break,
                Some(false) => {}
                None => return std::future::pending().await,
            }
        }
        let latest = || try_join_all(roots.iter().map(Handle::last_seq));
        let before = latest().await?;
        tokio::time::sleep(POLL).await;
        if latest().await? == before && are_stalled(roots).await? {
            let open = try_join_all(roots.iter().map(Handle::approvals)).await?.concat();
            if !open.is_empty() && latest().await? == before {
                return Ok(app.approval_hints(supervisor, &open).await);
            }
        }
    }
}

/// `false` if the terminal's input is closed. The question is withdrawn once it has been settled elsewhere.
async fn ask(supervisor: &Supervisor, root: &Handle, approval: &Approval) -> Result<bool, Error> {
    let question = format!("{}\nAllow it? [y/N/always] ", describe(supervisor, approval).await);
    let settled = async {
        while root.approvals().await?.contains(approval) {
            if supervisor.is_always_allowed(approval).await? {
                return Ok(Some(Consent::Once));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok::<_, Error>(None)
    };
    let consent = tokio::select! {
        biased;
        consent = settled => consent?,
        typed = questions::ask(question) => Some(match typed.map(|line| line.trim().to_lowercase()).as_deref() {
            None => return Ok(false),
            Some("y" | "yes" | "once") => Consent::Once,
            Some("a" | "always") => Consent::Always,
            Some(_) => Consent::Deny,
        }),
    };
    match consent {
        Some(consent)
            if let Err(error @ (Error::Store(_) | Error::ShutDown)) =
                supervisor.answer_approval(approval, consent).await =>
        {
            Err(error)
        }
        _ => Ok(true),
    }
}

/// Whether every session waits for a person, or for one that does.
async fn are_stalled(roots: &[Handle]) -> Result<bool, Error> {
    let is_stalled = |row: &Row| match row.progress.waiting.filter(|_| row.status == Status::Waiting) {
        Some(wait) => {
            matches!(wait.reason, WaitReason::Approval | WaitReason::Answer | WaitReason::Children)
        }
        None => row.status.is_settled(),
    };
    for root in roots {
        if !root.row().await.iter().chain(&root.descendants().await?).all(is_stalled) {
            return Ok(false);
        }
    }
    Ok(true)
}
