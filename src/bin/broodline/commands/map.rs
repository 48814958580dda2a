//! `broodline map`: running a batch, and printing a row for each item.

mod output;
mod progress;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use broodline::Budget;
use broodline::app::App;
use broodline::app::batch::{Batch, Error, Event, ListFormat, ListOptions, Run, Source};
use futures_util::FutureExt;

use self::output::Output;
use crate::args::{InputFormat, MapOptions};
use crate::launch;
use crate::stop::{Interrupts, Stop};
use crate::ui::approvals::AtTerminal;
use crate::ui::terminal::{self, apart};

pub(crate) async fn map(app: &App, options: MapOptions) -> Result<(), Stop> {
    let format = options.format;
    let batch = batch(options)?;
    let output = Output::new(format, batch.schema.as_ref());
    let mut interrupts = Interrupts::catch()?;
    let interrupted =
        || Stop::Interrupted("Interrupted. Nothing is lost: the same command goes on from here.".into());
    let run = tokio::select! {
        run = batch.start(app) => run?,
        () = interrupts.next() => return Err(interrupted()),
    };

    let supervisor = run.supervisor().clone();
    let monitor = run.monitor();
    let result = tokio::select! {
        printed = apart(print_events(app.clone(), run, output)) => printed,
        drawn = apart(progress::draw(monitor.clone()).map(Ok)) => drawn,
        () = interrupts.next() => Err(interrupted()),
    };
    let result =
        result.map_err(|error| if matches!(error, Stop::ClosedPipe) { interrupted() } else { error });
    if !matches!(result, Err(Stop::Usage(_))) {
        terminal::note(&progress::summary(&monitor.progress().await));
    }
    tokio::select! {
        _ = supervisor.shutdown() => result,
        () = interrupts.next() => Err(interrupted()),
    }
}

fn batch(options: MapOptions) -> Result<Batch, Stop> {
    let mut batch = Batch::new(&options.template, source(&options)?);
    batch.launch = launch::options(&options.terms);
    batch.schema = launch::schema(&options.terms)?;
    batch.budget = options.terms.budget.over(Budget::default());
    batch.check = options.terms.check;
    batch.concurrency = options.jobs;
    batch.reduce = options.reduce;
    batch.retry_failed = options.retry_failed;
    batch.name = options.name;
    batch.approver = Some(Arc::new(AtTerminal));
    // These are the files that the standard streams are redirected to, on systems that say so.
    batch.output_files =
        (0..=2).filter_map(|fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()).collect();
    Ok(batch)
}

fn source(options: &MapOptions) -> Result<Source, Stop> {
    if !options.each.is_empty() {
        return Ok(Source::Files(options.each.clone()));
    }
    if options.from.is_none() && io::stdin().is_terminal() {
        return Err(Stop::Usage(
            "there are no items; give --each GLOB or --from FILE, or pipe them in".into(),
        ));
    }
    let mut list = ListOptions::default();
    list.path = options.from.clone().filter(|path| path != Path::new("-"));
    list.separator = options.separator;
    list.format = options.input_format.map(|format| match format {
        InputFormat::Lines => ListFormat::Lines,
        InputFormat::Jsonl => ListFormat::Jsonl,
        InputFormat::Json => ListFormat::Json,
        InputFormat::Csv => ListFormat::Csv,
        InputFormat::Tsv => ListFormat::Tsv,
    });
    Ok(Source::List(list))
}

async fn print_events(app: App, mut run: Run, mut output: Output) -> Result<(), Stop> {
    loop {
        match run.next().await {
            Ok(Some(Event::Item(item))) => {
                if let Err(bad_row) = &item.result {
                    terminal::note(&format!("warning: {bad_row}"));
                }
                output.print_item(&item, run.columns())?;
            }
            Ok(Some(Event::Reduced(result))) => output.print_reduced(&result)?,
            Ok(Some(Event::Warning(warning))) if warning.is_informational() => {
                terminal::note(&warning.to_string())
            }
            Ok(Some(Event::Warning(warning))) => terminal::note(&format!("warning: {warning}")),
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(Error::AwaitingApproval { items, first }) => {
                return Err(Stop::Interrupted(format!(
                    "{}\n{items} item(s) wait for approval, and there is no terminal to ask at. `{}` lists them. Answer, and the same command goes on from here.",
                    app.approval_hints(run.supervisor(), &first).await,
                    app.command_line("approve")
                )));
            }
            Err(error) => return Err(error.into()),
        }
    }
    output.flush()?;
    let progress = run.monitor().progress().await;
    let advice = match progress.failed {
        0 => return Ok(()),
        failed if failed == progress.bad_rows => "fix the rows, and the same command runs only those",
        _ => "the same command with --retry-failed continues those that ran",
    };
    Err(Stop::Failed(format!("{} of {} item(s) failed; {advice}", progress.failed, progress.done)))
}
