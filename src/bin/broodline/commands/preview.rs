//! `broodline tools` and `prompt`: what a session would be given.

use broodline::config::{Providers, Served};
use broodline::gateway::Link;
use broodline::store::Memory;
use broodline::tools::Workspace;
use broodline::{Preview, Spawn, Supervisor};
use serde_json::json;

use crate::args::PreviewOptions;
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

const MAX_DEPTH: usize = 1_000;

pub(crate) async fn tools(places: &Places, options: PreviewOptions) -> Result<(), Stop> {
    let Preview { tools, removed, .. } = preview(places, &options).await?;
    if options.json {
        let offered =
            tools.iter().map(|(name, tokens)| json!({"name": name, "tokens": tokens, "removed_by": null}));
        let removed =
            removed.iter().map(|(name, rule)| json!({"name": name, "tokens": 0, "removed_by": rule}));
        return Ok(terminal::print_json(&offered.chain(removed).collect::<Vec<_>>())?);
    }
    let width = tools
        .iter()
        .map(|tool| &tool.0)
        .chain(removed.iter().map(|tool| &tool.0))
        .map(String::len)
        .max()
        .unwrap_or(0);
    tools
        .iter()
        .try_for_each(|(name, tokens)| terminal::print(&format!("+ {name:width$}  {tokens} tokens")))?;
    removed.iter().try_for_each(|(name, rule)| terminal::print(&format!("- {name:width$}  {rule}")))?;
    let total: u64 = tools.iter().map(|(_, tokens)| tokens).sum();
    terminal::note(&format!("{} tool(s), which add at most {total} tokens to each request.", tools.len()));
    Ok(())
}

pub(crate) async fn prompt(places: &Places, options: PreviewOptions) -> Result<(), Stop> {
    let Preview { prompt, mut parts, tools, .. } = preview(places, &options).await?;
    parts.push((format!("{} tool(s)", tools.len()), tools.iter().map(|(_, tokens)| tokens).sum()));
    if options.json {
        let parts: Vec<_> =
            parts.iter().map(|(name, tokens)| json!({"name": name, "tokens": tokens})).collect();
        return Ok(terminal::print_json(&json!({"prompt": prompt, "parts": parts}))?);
    }
    parts.push(("in each request, at most".into(), parts.iter().map(|(_, tokens)| tokens).sum()));
    terminal::print(&format!("{prompt}\n\n tokens  part"))?;
    Ok(parts.iter().try_for_each(|(name, tokens)| terminal::print(&format!("{tokens:7}  {name}")))?)
}

async fn preview(places: &Places, options: &PreviewOptions) -> Result<Preview, Stop> {
    let config = places.load_config(None)?;
    let (agent, parent) =
        (options.agent.to_lowercase(), options.parent.as_ref().map(|name| name.to_lowercase()));
    let depth = options.depth.unwrap_or(parent.iter().count());
    if depth > MAX_DEPTH {
        return Err(Stop::Usage(format!("--depth may be at most {MAX_DEPTH}")));
    }
    let builder = config
        .lanes()
        .fold(Supervisor::builder(Memory::new()), |builder, (name, width)| builder.lane(name, width));
    let equip = |agent| Link::default().equip(agent, config.has_channels());
    let served = options.channel.as_ref().filter(|channel| *channel != "mcp").map(|_| &equip as &Served<'_>);
    let supervisor =
        config.configure(builder, &places.store_file(), served).await.map_err(Stop::Usage)?.start().await?;
    let for_children =
        config.subagent_model_of(parent.as_ref().unwrap_or(&agent)).filter(|_| depth > 0).cloned();
    let model = options.model.clone().or(for_children).or(config.model_of(&agent));
    // Rules go by a model's true name.
    let model = model.map(|name| Providers::new(&config).true_name(&name));
    let workspace =
        config.workspace_of(parent.as_ref().filter(|_| depth > 0).unwrap_or(&agent)).map_err(Stop::Usage)?;
    let spawn = supervisor.spawn(&agent, "").setting(Workspace::SETTING, workspace.to_string_lossy());
    let spawn = model.into_iter().fold(spawn, Spawn::model);
    let spawn =
        options.channel.iter().fold(if options.guest { spawn.guest() } else { spawn }, Spawn::channel);
    Ok(spawn.preview(&vec![parent.as_ref().unwrap_or(&agent).as_str(); depth]).await?)
}
