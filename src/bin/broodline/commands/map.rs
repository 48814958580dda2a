//! `broodline map`: a tree for each item, found again by a key that is made from the item.
//!
//! The store holds no list. To resume, or to share the work, is to go through the list again: an item that has
//! ended is printed unless its inputs have changed, one that another process runs is waited for, and any other is run.

mod activity;
mod batch;
mod command_inputs;
mod csv_rows;
mod inputs;
mod items;
mod json;
mod lines;
mod notes;
mod output;
mod progress;
mod prompts;
mod record;
mod reduce;
mod reuse;
mod snapshot;
mod table;
mod template;

use std::sync::Arc;

use broodline::app::App;
use broodline::config::MAP_LANE;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::task::JoinError;

use self::batch::{BAD_ROW, Batch};
use self::items::Source;
pub(crate) use self::notes::forget_removed_items;
use self::output::Output;
use self::reduce::Reducer;
use crate::args::MapOptions;
use crate::launch;
use crate::stop::{Interrupts, Stop};
use crate::ui::terminal::{self, apart};

/// Rows are printed in the order of the list. Work goes on so far ahead of a slow item, and no further.
const WINDOW: usize = 1_000;
const MAX_JOBS: usize = 10_000;

pub(crate) async fn map(app: &App, options: MapOptions) -> Result<(), Stop> {
    let jobs = options.jobs.get();
    if jobs > MAX_JOBS {
        return Err(Stop::Usage(format!("--jobs may be at most {MAX_JOBS}")));
    }
    if [Some(&options.template), options.reduce.as_ref()]
        .into_iter()
        .flatten()
        .any(|text| text.trim().is_empty())
    {
        return Err(Stop::Usage("the task is empty".into()));
    }
    if options
        .terms
        .check
        .iter()
        .any(|check| template::check(check, &"item".into()) == Err(template::Error::SingleQuoted))
    {
        return Err(Stop::Usage(template::Error::SingleQuoted.to_string()));
    }
    let config = app.load_config()?;
    let launch = launch::prepare(&config, &options.terms, None)?;
    launch::schema(&options.terms)?;
    let source = Source::new(&options, config.workspace_of(launch.agent())?)?;
    let total = source.count()?;

    let mut interrupts = Interrupts::catch()?;
    let supervisor = launch::start(app.instance(config.clone()).lane(MAP_LANE, jobs).share_work())
        .await?
        .supervisor()
        .clone();
    let batch =
        Arc::new(Batch::open(app, &config, supervisor.clone(), launch, &source, options, total).await?);
    let interrupted =
        || Stop::Interrupted("Interrupted. Nothing is lost: the same command goes on from here.".into());
    let (shown, store) = (Arc::clone(&batch), supervisor.clone());
    let drawing = async move { shown.progress.keep_drawing(&store, &shown.name).map(Ok).await };
    let worked = tokio::select! {
        worked = apart(work(Arc::clone(&batch), source)) => worked,
        drawn = apart(drawing) => drawn,
        () = interrupts.next() => Err(interrupted()),
    };
    let worked = worked.map_err(|stop| if matches!(stop, Stop::ClosedPipe) { interrupted() } else { stop });
    if !matches!(worked, Err(Stop::Usage(_))) {
        terminal::note(&batch.progress.summary(&supervisor, &batch.name).await);
    }
    tokio::select! {
        _ = supervisor.shutdown() => worked,
        () = interrupts.next() => Err(interrupted()),
    }
}

/// Each item is a task, so it goes on while a row is printed or reduced and this stream is not polled.
fn rows(batch: &Arc<Batch>, source: Source) -> BoxStream<'static, Result<Result<Value, Stop>, JoinError>> {
    let window = WINDOW.max(2 * batch.options.jobs.get());
    let template = batch.options.template.clone();
    let mut seen = template::SeenFields::default();
    let items = source.stream().map_ok(move |mut item| {
        if item.error.is_none() && item.value.is_object() {
            item.error = seen.check(&template, &item.value).err().map(|error| error.to_string());
        }
        item
    });
    let start = (Arc::clone(batch), items.enumerate().boxed());
    let tasks = futures_util::stream::unfold(start, |(batch, mut items)| async move {
        let (place, item) = items.next().await?;
        let job = batch.next_job().await;
        batch.check_budget().ok()?;
        let own = Arc::clone(&batch);
        Some((tokio::spawn(async move { own.finish(place + 1, item?, job).await }), (batch, items)))
    });
    tasks.buffered(window).boxed()
}

async fn work(batch: Arc<Batch>, source: Source) -> Result<(), Stop> {
    let mut output = Output::new(batch.options.format, source.columns(), batch.schema.as_ref());
    let mut rows = rows(&batch, source);
    let mut reducer = batch.options.reduce.as_deref().map(|prompt| Reducer::new(&batch, prompt));
    let (mut bad_rows, mut waiting) = (0, Vec::new());
    while let Some(row) = rows.next().await {
        let row = match row.map_err(|error| Stop::Failed(error.to_string()))? {
            Err(Stop::Asked(_, request)) => {
                waiting.push(request);
                continue;
            }
            row => row?,
        };
        if row["error"]["kind"] == BAD_ROW {
            bad_rows += 1;
            terminal::note(&format!("warning: {}", template::text_of(&row["error"]["message"])));
        }
        output.print(&row)?;
        if let Some(reducer) = reducer.as_mut().filter(|_| !batch.is_out_of_budget() && waiting.is_empty()) {
            reducer.take(&row).await?;
        }
    }
    if let Some(first) = waiting.first() {
        let (count, list) = (waiting.len(), batch.app.command_line("approve"));
        return Err(Stop::Interrupted(format!(
            "{first}\n{count} item(s) wait for approval, and there is no terminal to ask at. `{list}` lists them. Answer, and the same command goes on from here."
        )));
    }
    batch.check_budget()?;
    let (done, failed) = batch.progress.counts();
    let reduced = match reducer.filter(|_| done > failed) {
        Some(reducer) => reducer.finish().await.map(Some),
        None => Ok(None),
    };
    // A reducer that failed has ended like any item that did. One that waits for approval or for budget has not.
    if !batch.is_out_of_budget() && !matches!(reduced, Err(Stop::Asked(..))) {
        batch.reuse.mark_finished().await?;
    }
    if let Some(row) = reduced? {
        output.print(&row)?;
    }
    output.flush()?;
    let remedy = match failed {
        0 => return Ok(()),
        _ if failed == bad_rows => "mend the rows, and the same command runs only those",
        _ => "the same command with --retry-failed continues those that ran",
    };
    Err(Stop::Failed(format!("{failed} of {done} item(s) failed; {remedy}")))
}
