//! `broodline map`: a tree for each item, found again by a key that is made from the item.
//!
//! The store holds no list. To resume, or to share the work, is to go through the list again: an item that has
//! ended is printed, one that another process runs is waited for, and any other is run.

mod batch;
mod items;
mod progress;
mod reduce;
mod template;

use std::sync::Arc;

use futures_util::StreamExt;

use self::batch::{Batch, Finished, LANE};
use self::items::Source;
use self::reduce::Reducer;
use super::arguments::{MapOptions, Places};
use super::follow::apart;
use super::launch::Launch;
use super::stop::{Interrupts, Stop};
use super::terminal;
use crate::config::Config;

/// Rows are printed in the order of the list. Work goes on so far ahead of a slow item, and no further.
const WINDOW: usize = 1_000;
const MAX_JOBS: usize = 10_000;

pub(super) async fn map(places: &Places, options: MapOptions) -> Result<(), Stop> {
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
    let config = Config::load(&places.config_source(None))?;
    let launch = Launch::new(&config, &options.terms, None)?;
    let source = Source::new(&options, config.workspace_folder().map_err(Stop::Usage)?)?;
    let total = source.count()?;

    let mut interrupts = Interrupts::catch()?;
    let supervisor = places.running(&config)?.lane(LANE, jobs).start().await?;
    let batch = Arc::new(Batch::open(supervisor.clone(), launch, &source, options, total).await?);
    let interrupted =
        || Stop::Interrupted("Interrupted. Nothing is lost: the same command goes on from here.".into());
    let worked = tokio::select! {
        worked = apart(work(Arc::clone(&batch), source)) => worked,
        () = batch.progress.keep_drawing(&supervisor, &batch.name) => Ok(()),
        () = interrupts.next() => Err(interrupted()),
    };
    terminal::note(&batch.progress.summary(&supervisor, &batch.name).await);
    tokio::select! {
        _ = supervisor.shutdown() => worked,
        () = interrupts.next() => Err(interrupted()),
    }
}

async fn work(batch: Arc<Batch>, source: Source) -> Result<(), Stop> {
    let items = source
        .stream()
        .take_while(|_| std::future::ready(!batch.is_out_of_budget()))
        .zip(futures_util::stream::iter(1..));
    let rows = items.map(async |(item, index)| batch.finish(index, item?).await);
    let mut rows = std::pin::pin!(rows.buffered(WINDOW.max(2 * batch.options.jobs.get())));
    let mut reducer = batch.options.reduce.as_deref().map(|prompt| Reducer::new(&batch, prompt));
    while let Some(finished) = rows.next().await {
        let Some(Finished { row, report }) = finished? else { continue };
        terminal::print_row(&row)?;
        if let Some(reducer) = reducer.as_mut().filter(|_| !batch.is_out_of_budget()) {
            reducer.take(report).await?;
        }
    }
    if batch.is_out_of_budget() {
        return Err(Stop::Failed("the batch is out of budget; the same command with a higher --max-tokens or --max-cost goes on from here".into()));
    }
    let (done, failed) = batch.progress.counts();
    if let Some(reducer) = reducer.filter(|_| done > failed) {
        terminal::print_row(&reducer.finish().await?)?;
    }
    match failed {
        0 => Ok(()),
        _ => Err(Stop::Failed(format!(
            "{failed} of {done} item(s) failed; the same command with --retry-failed continues those that ran"
        ))),
    }
}
