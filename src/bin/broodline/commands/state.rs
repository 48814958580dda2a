//! `broodline state`, and finding the state directory for every other command.

use std::path::{Path, PathBuf};

use broodline::config::FILE_NAME;
use broodline::state::{self, Discovery, Inherited, LOCAL_DIR, Project, Record, WORKTREES_DIR};
use broodline::tools::Workspace;
use broodline::{Listing, Supervisor};
use clap::Subcommand;

use crate::args::example;
use crate::places::{Places, StateDir};
use crate::stop::Stop;
use crate::ui::terminal::{self, shell_word};

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Print this project's state directory
    #[command(after_help = example("state path"))]
    Path,
    /// List the projects that have state, and where it is
    #[command(after_help = example("state list"))]
    List,
    /// Give this project the state that it had under another path
    #[command(after_help = example("state adopt ~/old-name"))]
    Adopt {
        /// The project's earlier path, a directory from `state list`, or a .broodline
        from: PathBuf,
    },
}

pub(crate) async fn state(places: &mut Places, command: StateCommand) -> Result<(), Stop> {
    match command {
        StateCommand::Path => {
            places.found_state = find(places).await?;
            Ok(terminal::print(&std::path::absolute(places.folder())?.to_string_lossy())?)
        }
        StateCommand::List => {
            for (state_dir, record) in state::all_records()? {
                let remark = if Path::new(&record.path).exists() { "" } else { " (gone)" };
                terminal::print(&format!("{}{remark}\t{}", record.path, state_dir.display()))?;
            }
            Ok(())
        }
        StateCommand::Adopt { from } => adopt(places, &from),
    }
}

/// The state directory that the flags, the config or the project give. State that the project left elsewhere is moved there.
pub(crate) async fn find(places: &Places) -> Result<StateDir, Stop> {
    if let Some(dir) = places.chosen_state()? {
        return match state::follow_move(&dir) {
            Some(project) => take_over(places, project, None).await,
            None => Ok(StateDir::Chosen(dir)),
        };
    }
    let Discovery { project, inherited, ignored } = discover()?;
    let state_dir = take_over(places, project, inherited).await?;
    // One that was only the original of an unfinished move is gone by now.
    for (dir, reason) in ignored.into_iter().filter(|(dir, _)| dir.exists()) {
        let adopt = format!("broodline state adopt {}", shell_word(&dir.to_string_lossy()));
        terminal::note(&format!(
            "warning: {} is ignored, because {reason}. Delete it or, if it is yours, run `{adopt}`.",
            dir.display()
        ));
    }
    Ok(state_dir)
}

async fn take_over(
    places: &Places,
    project: Project,
    inherited: Option<Inherited>,
) -> Result<StateDir, Stop> {
    match inherited {
        None => {}
        Some(Inherited::Linked(dir)) => return Ok(StateDir::Chosen(dir)),
        Some(Inherited::Local(dir)) if database_has_work_in(places, &dir).await? => {
            return Ok(StateDir::Chosen(dir));
        }
        Some(Inherited::Local(dir) | Inherited::Renamed(dir)) => move_here(&dir, &project)?,
    }
    // The next command tries again, and `gc` must still work where the cause is a full disk.
    if let Err(error) = state::finish_move(&project) {
        terminal::note(&format!(
            "warning: the state has moved, and some paths in it are still the old ones: {error}"
        ));
    }
    Ok(StateDir::Default(project))
}

fn discover() -> Result<Discovery, Stop> {
    let here =
        std::env::current_dir().map_err(state::Error::io("open", Path::new("the current directory")))?;
    loop {
        let found = state::discover(&here, FILE_NAME)?;
        let Some(aside) = state::set_aside_if_displaced(&found.project)? else { return Ok(found) };
        terminal::note(&format!(
            "Another project used to be at {}, and its state is kept for it. To continue it here, run `broodline state adopt {}`.",
            found.project.root.display(),
            shell_word(&aside.to_string_lossy())
        ));
    }
}

fn move_here(source: &Path, project: &Project) -> Result<(), Stop> {
    if state::move_into(source, project)? {
        terminal::note(&format!(
            "Moved this project's state from {} to {}.",
            source.display(),
            project.state_dir.display()
        ));
    }
    Ok(())
}

/// The paths in a PostgreSQL store are other machines' too, so they are never rewritten. A directory in which one of its
/// unfinished sessions has a worktree therefore stays until that session has ended.
async fn database_has_work_in(places: &Places, dir: &Path) -> Result<bool, Stop> {
    if !dir.join(WORKTREES_DIR).exists() {
        return Ok(false);
    }
    let Some(database) = places.connect().await? else { return Ok(false) };
    let supervisor = Supervisor::builder(database).restore(false).start().await?;
    for root in supervisor.page(Listing::Unfinished, None, usize::MAX).await? {
        let descendants = supervisor.handle(root.clone()).descendants().await?;
        let unsettled = descendants.iter().chain([&root]).filter(|row| !row.status.is_settled());
        let mut workspaces = unsettled.filter_map(|row| row.spec.settings.get(Workspace::SETTING));
        if workspaces.any(|workspace| Path::new(workspace).starts_with(dir)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn adopt(places: &Places, from: &Path) -> Result<(), Stop> {
    if let Some(dir) = places.chosen_state()? {
        return Err(Stop::Usage(format!(
            "the state is set to {}, and only a project's default state directory can adopt another",
            dir.display()
        )));
    }
    let project = discover()?.project;
    let source = state_dir_of(from)?;
    if source == project.state_dir {
        terminal::note("That is already this project's state.");
        return Ok(());
    }
    state::ensure_unused(&source)?;
    if let Some(aside) = state::set_aside(&project)? {
        terminal::note(&format!("The state that this project had until now is kept in {}.", aside.display()));
    }
    move_here(&source, &project)?;
    Ok(state::finish_move(&project)?)
}

/// `from` may no longer exist, so only its parent is resolved if need be.
fn state_dir_of(from: &Path) -> Result<PathBuf, Stop> {
    let from = std::path::absolute(from)?;
    let in_real_parent = || Some(from.parent()?.canonicalize().ok()?.join(from.file_name()?));
    let from = in_real_parent().or_else(|| from.canonicalize().ok()).unwrap_or(from);
    let is_state_dir =
        |dir: &PathBuf| Record::read(dir).is_some() || (dir.ends_with(LOCAL_DIR) && dir.is_dir());
    [Project::at(&from)?.state_dir, from.clone()].into_iter().find(is_state_dir).ok_or_else(|| {
        Stop::Failed(format!(
            "there is no state for {}; `broodline state list` shows what there is",
            from.display()
        ))
    })
}
