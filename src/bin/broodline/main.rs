//! The command line: answers go to stdout, and everything else to stderr.

mod args;
mod commands;
mod demo;
mod import;
mod launch;
mod logging;
mod open_files;
mod places;
mod scope;
mod stop;
mod target;
mod ui;

use std::process::ExitCode;

use broodline::config::Config;
use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use self::args::{Arguments, Command};
use self::commands::control::Order;
use self::commands::{
    approvals, cluster, compact, control, cron, doctor, gc, init, inspect, map, mcp, models, preview, resume,
    retry, run, serve, setup, skills, state, tidy, trust,
};
use self::places::Places;
use self::stop::Stop;
use self::ui::terminal;

fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| without_passwords(error).exit());
    let _logging = logging::start();
    // The work is waiting for models. One thread keeps up with thousands of them, and wakes no other to do so.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let result = runtime.map_err(Stop::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(arguments));
        // A thread may still be reading a terminal or a slow file that nobody waits for.
        runtime.shutdown_background();
        result
    });
    terminal::close_question();
    result.map_or_else(Stop::report, |()| ExitCode::SUCCESS)
}

/// A store's URL that is given in the wrong place would be quoted whole.
fn without_passwords(mut error: clap::Error) -> clap::Error {
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, text.split_once("://")?.0.to_owned())),
        _ => None,
    });
    for (kind, scheme) in quoted.collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(format!("{scheme}://…")));
        error.remove(ContextKind::Suggested);
    }
    error
}

/// Checks the config that was given, asks for trust in the one that was found, and finds the state directory.
async fn prepare(places: &mut Places, command: &Command) -> Result<(), Stop> {
    if let Some(path) = &places.config {
        let is_to_be_written = matches!(command, Command::Init { .. } | Command::Import(_)) && !path.exists();
        if !is_to_be_written && !matches!(command, Command::Doctor) {
            Config::load(&places.config_source(None))?;
        }
    }
    if command.runs_config() {
        trust::offer(places)?;
    }
    if command.has_state() {
        places.found_state = state::find(places).await?;
    }
    Ok(())
}

async fn dispatch(Arguments { mut places, command }: Arguments) -> Result<(), Stop> {
    stop::survive_file_size_limit()?;
    prepare(&mut places, &command).await?;
    match command {
        Command::Run(options) => run::run(&places, options).await,
        Command::Resume { target, json } => resume::resume(&places, target.as_deref(), json).await,
        Command::Tree { json } => inspect::tree(&places, json).await,
        Command::Log { target, json } => inspect::log(&places, &target, json).await,
        Command::Export { target } => inspect::export(&places, &target).await,
        Command::Map(options) => map::map(&places, options).await,
        Command::Retry(options) => retry::retry(&places, options).await,
        Command::Steer(words) => control::tell(&places, Order::Steer, words).await,
        Command::Send(words) => control::tell(&places, Order::Send, words).await,
        Command::Answer(words) => control::tell(&places, Order::Answer, words).await,
        Command::Approve(options) => approvals::approve(&places, options).await,
        Command::Tools(options) => preview::tools(&places, options).await,
        Command::Prompt(options) => preview::prompt(&places, options).await,
        Command::Skills(command) => skills::skills(&places, command).await,
        Command::Receipt { target, number } => control::receipt(&places, &target, number).await,
        Command::Kill { target } => control::kill(&places, &target).await,
        Command::Reset { target } => tidy::end(&places, &target, tidy::How::Reset).await,
        Command::Delete { target } => tidy::end(&places, &target, tidy::How::Delete).await,
        Command::Gc(options) => gc::gc(&places, &options).await,
        Command::Compact { target } => compact::compact(&places, &target).await,
        Command::Models { provider, json } => models::models(&places, provider.as_deref(), json).await,
        Command::PdfText { pages } => Ok(terminal::print(
            &broodline::tools::Pdf::serve(&pages).await.map_err(|error| Stop::Failed(error.to_string()))?,
        )?),
        Command::Cron(command) => cron::cron(&places, command).await,
        Command::Serve { listen } => serve::serve(&places, listen).await,
        Command::Nodes { json } => cluster::nodes(&places, json).await,
        Command::Store(cluster::StoreCommand::Copy { url }) => cluster::copy(&places, url).await,
        Command::Mcp(options) => mcp::serve(&places, options).await,
        Command::Init { base_url } => init::init(&places, base_url.as_deref()).await,
        Command::Config(command) => setup::config(&places, command),
        Command::Completions { shell } => setup::completions(shell),
        Command::Import(command) => commands::import::import(&places, command).await,
        Command::Trust(options) => trust::trust(&places, &options),
        Command::Token => serve::print_token(&places),
        Command::State(command) => state::state(&mut places, command).await,
        Command::Doctor => doctor::doctor(&places).await,
        Command::Demo { web: true, listen, .. } => demo::on_the_page(listen).await,
        Command::Demo { first_process: None, .. } => demo::direct().await,
        Command::Demo { first_process: Some(store), .. } => demo::run_until_killed(&store).await,
    }
}
