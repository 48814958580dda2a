//! Bringing requests for approval to the user: at this terminal, or by `broodline approve` from any.

use std::time::Duration;

use broodline::{Approval, Consent, Error, Handle, Permission, Row, Spec, Status, Supervisor, WaitReason};
use futures_util::future::try_join_all;

use crate::args::ApproveOptions;
use crate::commands::control;
use crate::places::Places;
use crate::stop::Stop;
use crate::target;
use crate::ui::questions;
use crate::ui::terminal;

const POLL: Duration = Duration::from_millis(200);

pub(crate) async fn approve(places: &Places, options: ApproveOptions) -> Result<(), Stop> {
    let supervisor = places.onlooker().await?;
    if let Some(text) = options.revoke {
        return revoke(&supervisor, &text).await;
    }
    let Some(target) = options.target else { return list(places, &supervisor).await };
    let session = target::find(&supervisor, &target).await?;
    let mut open = session.approvals().await?;
    if open.iter().any(|approval| approval.session == session.id()) {
        open.retain(|approval| approval.session == session.id());
    }
    open.retain(|approval| options.request.is_none_or(|number| number == approval.number));
    match open.as_slice() {
        [] => Err(Stop::Failed(format!(
            "`{target}` is not waiting for that approval; `{}` lists what is",
            places.command("approve")
        ))),
        [approval] => {
            let receipt = supervisor.answer_approval(approval, options.consent).await?;
            terminal::print(&format!(
                "receipt {}: {}:\n{}",
                receipt.id(),
                options.consent,
                indented(&approval.permission)
            ))?;
            control::mention_if_orphaned(places, &supervisor, session.row().await?.spec.tree).await;
            Ok(())
        }
        several => Err(Stop::Failed(format!(
            "several requests wait below `{target}`; name one:\n{}",
            how_to_answer(places, &supervisor, several).await
        ))),
    }
}

async fn list(places: &Places, supervisor: &Supervisor) -> Result<(), Stop> {
    let mut open = Vec::new();
    for root in supervisor.page(broodline::Listing::Unfinished, None, usize::MAX).await?.into_iter().rev() {
        open.extend(supervisor.handle(root).approvals().await?);
    }
    match open.is_empty() {
        true => terminal::note("Nothing waits for approval."),
        false => terminal::print(&how_to_answer(places, supervisor, &open).await)?,
    }
    let standing = supervisor.standing_approvals().await?;
    Ok(standing.iter().try_for_each(|permission| {
        terminal::print(&format!("Always allowed to {}:\n{}", permission.action, indented(permission)))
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
        terminal::print(&format!("Revoked:\n{}", indented(permission)))?;
    }
    Ok(())
}

/// So that no line of it can pass for one of ours.
fn indented(permission: &Permission) -> String {
    terminal::harmless(&format!("    {}", permission.detail.replace('\r', "\\r").replace('\n', "\n    ")))
}

fn request(session: &Spec, permission: &Permission) -> String {
    format!(
        "{} ({}) wants to {}:\n{}",
        session.title(),
        session.id.short(),
        permission.action,
        indented(permission)
    )
}

async fn describe(supervisor: &Supervisor, approval: &Approval) -> String {
    let row = supervisor.row(approval.session).await;
    row.map_or_else(|error| error.to_string(), |row| request(&row.spec, &approval.permission))
}

pub(crate) fn advice(places: &Places, session: &Spec, number: u32, permission: &Permission) -> String {
    let command = places.command(&format!("approve --request {number} {} once", session.id.short()));
    format!("{}\n`{command}` allows it; or say `always` or `deny`.", request(session, permission))
}

pub(crate) async fn how_to_answer(places: &Places, supervisor: &Supervisor, open: &[Approval]) -> String {
    let mut passages = Vec::new();
    for approval in open {
        let row = supervisor.row(approval.session).await;
        passages.extend(row.map(|row| advice(places, &row.spec, approval.number, &approval.permission)));
    }
    passages.join("\n")
}

/// Puts each request of these trees to the user. With no terminal it returns instead, once nothing else
/// can go on, with what waits and how to answer it.
pub(crate) async fn attend(
    places: &Places,
    supervisor: &Supervisor,
    roots: &[Handle],
) -> Result<String, Error> {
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
                return Ok(how_to_answer(places, supervisor, &open).await);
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
