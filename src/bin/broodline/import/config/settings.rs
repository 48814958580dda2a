//! Translating the settings that only change their names, and reporting those that are not supported.

use super::providers::Providers;
use super::toml_output::TomlOutput;
use super::workspaces::Workspaces;
use crate::import::error::Error;
use crate::import::report::Report;
use crate::import::source::document::Node;

/// Each is OpenClaw's path, and then Broodline's table and key. A value of 0 counts as unset.
const RENAMED_NUMBERS: [(&str, &str, &str); 14] = [
    ("agents.defaults.subagents.runTimeoutSeconds", "limits", "run_timeout"),
    ("agents.defaults.maxConcurrent", "lanes", "main"),
    ("agents.defaults.subagents.maxConcurrent", "lanes", "subagent"),
    ("cron.maxConcurrentRuns", "lanes", "cron"),
    ("agents.defaults.compaction.timeoutSeconds", "compaction", "timeout"),
    ("agents.defaults.bootstrapMaxChars", "prompt", "max_file_chars"),
    ("agents.defaults.bootstrapTotalMaxChars", "prompt", "max_total_chars"),
    ("tools.exec.timeoutSec", "exec", "timeout"),
    ("tools.exec.timeoutSeconds", "exec", "timeout"),
    ("skills.limits.maxCandidatesPerRoot", "skills", "max_candidates"),
    ("skills.limits.maxSkillsLoadedPerSource", "skills", "max_per_source"),
    ("skills.limits.maxSkillsInPrompt", "skills", "max_in_menu"),
    ("skills.limits.maxSkillsPromptChars", "skills", "max_menu_chars"),
    ("skills.limits.maxSkillFileBytes", "skills", "max_file_bytes"),
];

const UNSUPPORTED: [(&str, &str); 10] = [
    ("gateway", "`broodline serve` has a gateway of its own, under [gateway]"),
    ("channels", "Broodline's channels are webhooks, under [channels]"),
    ("bindings", "Broodline's channels are webhooks, under [channels]"),
    ("plugins", "OpenClaw's plugins and hooks do not run here"),
    ("hooks", "OpenClaw's plugins and hooks do not run here"),
    ("mcp", "the import starts no program; add servers under [mcp]"),
    ("browser", "it is off here until the config has [browser]"),
    ("agents.defaults.heartbeat", "it is off here until the config has [heartbeat]"),
    ("agents.defaults.cliBackends", "give an agent `outside` to run another program"),
    ("env", "commands get only the variables that [exec] pass_env names"),
];

/// These are OpenClaw's own records, which are not worth reporting.
const BOOKKEEPING: [&str; 4] = ["$schema", "meta", "wizard", "models.mode"];

pub(crate) fn read(
    top: &Node<'_>,
    providers: &Providers,
    workspaces: &mut Workspaces<'_>,
    output: &mut TomlOutput,
    report: &mut Report,
) -> Result<(), Error> {
    let subagents = top.get("agents.defaults.subagents");
    let limits = output.table(&["limits"]);
    limits.set("max_spawn_depth", subagents.get("maxSpawnDepth").count());
    limits.set("max_children", subagents.get("maxChildrenPerAgent").count());
    for (path, table, key) in RENAMED_NUMBERS {
        output.table(&[table]).set(key, top.get(path).positive());
    }
    let (summariser, _) = providers.chain(&top.get("agents.defaults.compaction.model"), report);
    output.table(&["compaction"]).set("model", summariser);

    let mut extra = Vec::new();
    for given in top.get("skills.load.extraDirs").names().unwrap_or_default() {
        match workspaces.find(&given)? {
            Some(directory) => extra.push(directory.in_config),
            None => report.skip(format!("the skills in {given}"), "there is no such directory"),
        }
    }
    extra.extend(workspaces.find("skills")?.map(|directory| directory.in_config));
    let entries = top.get("skills.entries").members();
    let off = entries.iter().filter(|entry| entry.get("enabled").flag() == Some(false));
    output.table(&["skills"]).list("extra_folders", extra).list("disable", off.map(Node::name).collect());

    for (node, reason) in UNSUPPORTED.map(|(path, reason)| (top.get(path), reason)) {
        node.consume();
        if node.has_content() {
            report.skip(node, reason);
        }
    }
    for path in BOOKKEEPING {
        top.get(path).consume();
    }
    Ok(())
}
