//! The settings that only change their names, and those that stay behind for a reason.

use super::document::Node;
use super::folders::Folders;
use super::providers::Providers;
use super::sheet::Sheet;
use super::{Fault, Report};

/// Theirs, and our table and key. For each, 0 is as if it were not set.
const NUMBERS: [(&str, &str, &str); 14] = [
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

const LEFT: [(&str, &str); 10] = [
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

/// What OpenClaw notes for itself.
const BOOKKEEPING: [&str; 4] = ["$schema", "meta", "wizard", "models.mode"];

pub(super) fn read(
    top: &Node<'_>,
    providers: &Providers,
    folders: &mut Folders<'_>,
    sheet: &mut Sheet,
    report: &mut Report,
) -> Result<(), Fault> {
    let subagents = top.get("agents.defaults.subagents");
    let limits = sheet.table(&["limits"]);
    limits.set("max_spawn_depth", subagents.get("maxSpawnDepth").count());
    limits.set("max_children", subagents.get("maxChildrenPerAgent").count());
    for (theirs, table, key) in NUMBERS {
        sheet.table(&[table]).set(key, top.get(theirs).positive());
    }
    let (summariser, _) = providers.chain(&top.get("agents.defaults.compaction.model"), report);
    sheet.table(&["compaction"]).set("model", summariser);

    let mut extra = Vec::new();
    for given in top.get("skills.load.extraDirs").names().unwrap_or_default() {
        match folders.find(&given)? {
            Some(folder) => extra.push(folder.written),
            None => report.leave(format!("the skills in {given}"), "there is no such folder"),
        }
    }
    extra.extend(folders.find("skills")?.map(|folder| folder.written));
    let entries = top.get("skills.entries").members();
    let off = entries.iter().filter(|entry| entry.get("enabled").flag() == Some(false));
    sheet.table(&["skills"]).list("extra_folders", extra).list("disable", off.map(Node::name).collect());

    for (node, why) in LEFT.map(|(path, why)| (top.get(path), why)) {
        node.take();
        if node.has_content() {
            report.leave(node, why);
        }
    }
    for path in BOOKKEEPING {
        top.get(path).take();
    }
    Ok(())
}
