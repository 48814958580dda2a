//! `broodline skills`.

use broodline::app::App;
use broodline::config::Config;
use broodline::context::{InstallOptions, Standing, Warning};
use clap::{Subcommand, ValueEnum};
use serde_json::json;

use crate::args::example;
use crate::stop::{Interrupts, Stop};
use crate::ui::terminal;

#[derive(Subcommand)]
pub(crate) enum SkillsCommand {
    /// List every skill, why it is in or out of the menu, and how often it was read
    #[command(after_help = example("skills list"))]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Copy skills from a folder, a git URL[#REF] or ClawHub's [@OWNER/]NAME[@VERSION]; nothing of them is run
    #[command(after_help = example("skills install ../our-skills --only changelog"))]
    Install {
        source: String,
        /// Whose skills they join
        #[arg(long, value_enum, default_value = "workspace")]
        into: Shelf,
        /// Only this skill, of a source that has several
        #[arg(long, value_name = "NAME")]
        only: Option<String>,
        /// Replace a skill of the same name
        #[arg(long)]
        force: bool,
        /// Take a skill that ClawHub has marked as suspicious
        #[arg(long)]
        allow_suspicious: bool,
        /// Another registry than ClawHub's own
        #[arg(long, value_name = "URL")]
        registry: Option<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Shelf {
    Workspace,
    State,
    Home,
}

pub(crate) async fn skills(app: &App, command: SkillsCommand) -> Result<(), Stop> {
    let config = app.load_config()?;
    match command {
        SkillsCommand::List { json } => list(app, &config, json).await,
        SkillsCommand::Install { source, into, only, force, allow_suspicious, registry } => {
            let options = only.into_iter().fold(
                InstallOptions::default().force(force).allow_suspicious(allow_suspicious),
                InstallOptions::only,
            );
            let registry = registry
                .or(config.skill_registry().map(String::from))
                .or(std::env::var("CLAWHUB_REGISTRY").ok());
            let folder = match into {
                Shelf::Workspace => config.workspace_of(broodline::config::MAIN_AGENT)?,
                Shelf::State => app.create_state_dir()?.into(),
                Shelf::Home => {
                    std::env::home_dir().ok_or(Stop::Usage("there is no home folder".into()))?.join(".agents")
                }
            };
            let (folder, mut interrupts) = (folder.join("skills"), Interrupts::catch()?);
            let installed = tokio::select! {
                installed = broodline::context::install(&source, &folder, registry.into_iter().fold(options, InstallOptions::registry)) => installed,
                () = interrupts.next() => return Err(Stop::Interrupted("Interrupted.".into())),
            };
            let installed = installed.map_err(|error| Stop::Failed(error.to_string()))?;
            warn(&installed.warnings);
            for skill in installed.skills {
                terminal::print(&format!(
                    "{} {} in {}",
                    if skill.replaced { "Replaced" } else { "Installed" },
                    skill.name,
                    skill.folder.display()
                ))?;
            }
            Ok(())
        }
    }
}

async fn list(app: &App, config: &Config, as_json: bool) -> Result<(), Stop> {
    let survey = app.skills(config).survey(&config.workspace_of(broodline::config::MAIN_AGENT)?);
    let (supervisor, mut rows) = (app.open_read_only().await?, Vec::new());
    let width = survey.skills.iter().map(|skill| skill.name.chars().count()).max().unwrap_or(0);
    for skill in &survey.skills {
        let (reads, is_in, source) =
            (skill.reads(&supervisor).await?, skill.standing == Standing::InMenu, skill.source.to_string());
        if as_json {
            rows.push(json!({
                "name": skill.name, "description": skill.description, "location": skill.location.to_string_lossy(),
                "source": source, "in_menu": is_in, "why": skill.standing.to_string(), "reads": reads,
            }));
        } else {
            let line = format!(
                "{} {:width$}  {source:9}  {reads:4} read(s)  {}",
                if is_in { '+' } else { '-' },
                skill.name,
                skill.standing
            );
            terminal::print(&line.replace('\n', " "))?;
        }
    }
    warn(&survey.warnings);
    Ok(as_json.then(|| terminal::print_json(&rows)).transpose().map(drop)?)
}

fn warn(warnings: &[Warning]) {
    warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
}
