//! `tree`, `log` and `export`, which only read.

use std::io::{self, BufWriter, Write};

use broodline::{Event, EventKind};
use serde::Serializer;
use serde_json::json;

use super::live_tree::LiveTree;
use super::places::Places;
use super::stop::Stop;
use super::{target, terminal};
use crate::report::wording;
use crate::report::{SessionRow, Total};

pub(super) async fn tree(places: &Places, as_json: bool) -> Result<(), Stop> {
    let supervisor = places.onlooker().await?;
    let rows = supervisor.sessions().await?;
    if as_json {
        let totals = Total::rolled_up(&rows);
        let mut stdout = serde_json::Serializer::new(BufWriter::new(io::stdout().lock()));
        stdout
            .collect_seq(rows.iter().map(|row| SessionRow::new(row, totals[&row.spec.id])))
            .map_err(io::Error::from)?;
        return Ok(writeln!(stdout.into_inner().into_inner().map_err(io::Error::from)?)?);
    }
    let mut tree = LiveTree::default();
    rows.iter().for_each(|row| tree.add(row));
    tree.all_lines().try_for_each(|line| terminal::print(&line))?;
    for row in rows.iter().filter(|row| row.spec.parent.is_none()) {
        if let Some(question) = &row.progress.question {
            let answer = places.command(&format!("answer {} ANSWER", row.spec.id.short()));
            terminal::note(&passage(&format!("`{answer}` answers this"), question));
        }
    }
    if rows.iter().any(|row| row.progress.approval.is_some()) {
        terminal::note(&format!("`{}` shows what waits for approval.", places.command("approve")));
    }
    match supervisor.orphans().await?.len() {
        0 if rows.is_empty() => {
            terminal::note(&format!("There are no sessions here.{}", places.lacking_store()?))
        }
        0 => {}
        count => terminal::note(&format!(
            "No process runs {count} unfinished tree(s); `{}` finishes them.",
            places.command("resume")
        )),
    }
    Ok(())
}

pub(super) async fn export(places: &Places, target: &str) -> Result<(), Stop> {
    let supervisor = places.onlooker().await?;
    let top = target::find(&supervisor, target).await?;
    let rows = [vec![top.row().await?], top.descendants().await?].concat();
    let totals = Total::rolled_up(&rows);
    for row in rows {
        let mut heading = json!(SessionRow::new(&row, totals[&row.spec.id]));
        (heading["type"], heading["session"]) = (json!("session"), json!(row.spec.id));
        terminal::print_json(&heading)?;
        supervisor.handle(row).log().await?.iter().try_for_each(terminal::print_json)?;
    }
    Ok(())
}

pub(super) async fn log(places: &Places, target: &str, as_json: bool) -> Result<(), Stop> {
    let session = target::find(&places.onlooker().await?, target).await?;
    let events = session.log().await?;
    if as_json {
        return Ok(events.iter().try_for_each(terminal::print_json)?);
    }
    if !events.iter().any(|event| matches!(event.kind, EventKind::Received { .. })) {
        terminal::print(&passage("task, not begun", &session.row().await?.spec.task))?;
    }
    Ok(events.iter().filter_map(transcribe).try_for_each(|passage| terminal::print(&passage))?)
}

fn transcribe(event: &Event) -> Option<String> {
    Some(match &event.kind {
        EventKind::Received { text, trigger, .. } => passage(trigger.as_deref().unwrap_or("user"), text),
        EventKind::Informed { text, .. } => passage("from a hook", text),
        EventKind::Vetted { arguments: Some(arguments), .. } => {
            passage("arguments, changed by a hook", arguments)
        }
        EventKind::Steered { text, .. } => passage("steer", text),
        EventKind::Superseded { text, .. } => passage("steer, superseded", text),
        EventKind::Cleared { text, .. } => passage("message, cleared", text),
        EventKind::Nudged { text, .. } => passage("nudge", text),
        EventKind::MessageEnd { model, thinking, text, calls, .. } => {
            let calls = calls.iter().map(|call| format!("-> {} {}", call.name, call.arguments));
            let said = [text.clone()].into_iter().chain(calls).collect::<Vec<_>>().join("\n");
            let thought = Some(thinking.trim()).filter(|thought| !thought.is_empty());
            let thought = thought.map(|thought| passage("thinking", thought) + "\n").unwrap_or_default();
            thought + &passage(&format!("assistant, {model}"), said.trim_start())
        }
        EventKind::ModelFailed { model, class, message, .. } => {
            passage(&format!("{model} failed, {class}"), message)
        }
        EventKind::CompactionEnd { result, tokens_before, tokens_after, note, failure, .. } => passage(
            &wording::compaction(*result, *tokens_before, *tokens_after, failure.as_deref()),
            note.as_deref().unwrap_or_default(),
        ),
        EventKind::ToolEnd { name, status, output, .. } => passage(&format!("{name}, {status}"), output),
        EventKind::Announced { child, label, outcome, .. } => {
            let name = label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
            passage(
                &format!("subagent {}{name}, {outcome}", child.short()),
                outcome.result.as_deref().unwrap_or_default(),
            )
        }
        EventKind::Forked { messages, .. } => {
            passage(&format!("forked, with {messages} messages of its parent"), "")
        }
        EventKind::QuestionHeard { child, question, .. } => {
            passage(&format!("subagent {} asks", child.short()), question)
        }
        EventKind::AnswerSent { child, text, .. } => passage(&format!("answer to {}", child.short()), text),
        EventKind::ApprovalAsked { permission, .. } => {
            passage(&format!("asks approval to {}", permission.action), &permission.detail)
        }
        EventKind::ApprovalAnswered { consent, too_late: false, .. } => {
            passage(&format!("approval: {consent}"), "")
        }
        EventKind::CheckEnd { failure: Some(reason), .. } => passage("check failed", reason),
        EventKind::CheckEnd { .. } => passage("check passed", ""),
        EventKind::Checkpointed { value, .. } => passage("checkpoint", value),
        EventKind::Returned { output, .. } => passage("output", output),
        EventKind::WorktreeClosed { kept: Some(kept), .. } => {
            passage(&format!("changes on {}", kept.branch), &kept.folder)
        }
        EventKind::Restarting { cause, .. } => passage("starting over", cause),
        EventKind::Recovered { panic, .. } => passage("recovered", panic.as_deref().unwrap_or_default()),
        EventKind::Idle(outcome) => passage(&format!("idle, {outcome}"), ""),
        EventKind::Ended(outcome) => passage(&format!("ended, {outcome}"), ""),
        _ => return None,
    })
}

/// The body is indented and the heading is one line, so that no text can pass for a heading.
fn passage(heading: &str, body: &str) -> String {
    let heading = format!("[{}]", heading.replace('\n', " "));
    body.lines().fold(heading, |passage, line| passage + "\n  " + line)
}
