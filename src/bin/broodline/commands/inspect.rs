//! `tree`, `log` and `export`, which only read.

use std::io::{self, BufWriter, Write};

use broodline::app::{App, find_session};
use broodline::report::{SessionRow, Total};
use broodline::{EventKind, workflow};
use serde::Serializer;
use serde_json::json;

use crate::error::CliError;
use crate::ui::changes::{print_left_on_branches, queue_lines};
use crate::ui::live_tree::LiveTree;
use crate::ui::terminal;
use crate::ui::transcript::{passage, transcribe, transcribe_workflow};

pub(crate) async fn tree(app: &App, as_json: bool) -> Result<(), CliError> {
    let supervisor = app.open_read_only().await?;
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
    tree.currency = app.currency_of(rows.iter().map(|row| &row.spec));
    rows.iter().for_each(|row| tree.add(row));
    tree.all_lines().try_for_each(|line| terminal::print(&line))?;
    queue_lines(&rows).iter().try_for_each(|line| terminal::print(line))?;
    print_left_on_branches(app, &rows);
    for row in rows.iter().filter(|row| row.spec.asks_user()) {
        if let Some(question) = &row.progress.question {
            let answer = app.command_line(&format!("answer {} ANSWER", row.spec.id.short()));
            terminal::eprint(&passage(&format!("`{answer}` answers this"), question));
        }
    }
    for row in &rows {
        if let Some(cause) = &row.progress.incompatible {
            let heading = format!("{} waits for code that can continue it", row.spec.id.short());
            terminal::eprint(&passage(&heading, cause));
        }
    }
    if rows.iter().any(|row| row.progress.approval.is_some()) {
        terminal::eprint(&format!("`{}` shows what waits for approval.", app.command_line("approve")));
    }
    match supervisor.orphans().await?.len() {
        0 if rows.is_empty() => {
            let hint = app.missing_store_hint()?.unwrap_or_default();
            terminal::eprint(format!("There are no sessions here. {hint}").trim_end())
        }
        0 => {}
        count => terminal::eprint(&format!("{}.", app.resume_hint(count, "tree"))),
    }
    Ok(())
}

pub(crate) async fn export(app: &App, target: &str) -> Result<(), CliError> {
    let supervisor = app.open_read_only().await?;
    let top = find_session(&supervisor, target).await?;
    let rows = [vec![top.row().await?], top.descendants().await?].concat();
    let totals = Total::rolled_up(&rows);
    for row in rows {
        let mut heading = json!(SessionRow::new(&row, totals[&row.spec.id]));
        heading["type"] = json!("session");
        heading["session"] = json!(row.spec.id);
        terminal::print_json(&heading)?;
        supervisor.handle(row).log().await?.iter().try_for_each(terminal::print_json)?;
    }
    Ok(())
}

pub(crate) async fn log(app: &App, target: &str, as_json: bool) -> Result<(), CliError> {
    let session = find_session(&app.open_read_only().await?, target).await?;
    let events = session.log().await?;
    if as_json {
        return Ok(events.iter().try_for_each(terminal::print_json)?);
    }
    let spec = session.row().await?.spec;
    if !events.iter().any(|event| matches!(event.kind, EventKind::Received { .. })) {
        terminal::print(&passage("task, not begun", &spec.task))?;
    }
    let transcribe = if spec.agent == workflow::WORKER { transcribe_workflow } else { transcribe };
    Ok(events.iter().filter_map(transcribe).try_for_each(|passage| terminal::print(&passage))?)
}
