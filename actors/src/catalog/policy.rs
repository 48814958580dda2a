//! Decides which tools a session has. Each stage of the policy can only remove tools.

mod names;
mod rule;

use std::collections::BTreeMap;

pub use self::names::Profile;
pub(crate) use self::names::covers;
use self::rule::Scope;
pub use self::rule::ToolRule;
use crate::catalog::builtin::Builtin;
use crate::{Agent, Spec};

/// The tool that runs commands. It also runs checks, so that they are under the same policy.
pub(crate) const EXEC: &str = "exec";

/// A guest's task never has these tools, whatever the rules say.
const OWNER_ONLY: [&str; 3] = ["cron", "gateway", "nodes"];

/// A subagent never has these tools, whatever the rules say.
const DENIED_TO_SUBAGENTS: [&str; 8] = [
    "gateway",
    "agents_list",
    "whatsapp_login",
    "session_status",
    "cron",
    "memory_search",
    "memory_get",
    "sessions_send",
];

/// A session at the maximum depth never has these tools, whatever the rules say.
const DENIED_TO_LEAVES: [&str; 5] =
    ["subagents", "sessions_list", "sessions_history", "sessions_spawn", "sessions_yield"];

/// The inputs that determine one session's tools.
#[derive(Clone, Copy)]
pub(crate) struct ToolPolicy<'a> {
    pub(crate) agents: &'a BTreeMap<String, Agent>,
    pub(crate) spec: &'a Spec,
    pub(crate) max_spawn_depth: u32,
}

impl ToolPolicy<'_> {
    /// Why the session does not have the tool, or `None` if it does.
    pub(crate) fn removal(self, tool: &str) -> Option<String> {
        let depth = self.spec.level();
        let own = self.agents.get(&self.spec.agent).and_then(|agent| agent.own_tool(tool));
        let spawns = own.is_some_and(|tool| tool.spawns);
        let is_in = |list: &[&str]| list.iter().any(|name| name.eq_ignore_ascii_case(tool));
        if self.agents.get(&self.spec.agent).is_some_and(|agent| agent.outside.is_some()) {
            Some("an outside agent brings its own".into())
        } else if self.spec.is_guest && is_in(&OWNER_ONLY) {
            Some("only the owner has it".into())
        } else if let Some(rule) = self.by_agent(&self.spec.agent, &[], tool).filter(|_| !self.spec.is_worker)
        {
            Some(rule)
        } else if let Some(escape) = self.escape(tool) {
            Some(escape)
        } else if let Some(rule) = self.by_ancestors(tool) {
            Some(rule)
        } else if self.spec.tools.as_ref().is_some_and(|tools| !tools.iter().any(|name| name == tool)) {
            Some("its spawn's `tools` lacks it".into())
        } else if self.spec.depth > 0 && (spawns || is_in(&DENIED_TO_SUBAGENTS)) {
            Some("no subagent has it".into())
        } else if depth >= self.max_spawn_depth && is_in(&DENIED_TO_LEAVES) {
            Some(format!("its depth is {depth}, and max_spawn_depth is {}", self.max_spawn_depth))
        } else if spawns {
            self.removal(Builtin::Spawn.name()).map(|_| "it spawns, and so needs sessions_spawn".into())
        } else if tool == "process" {
            self.removal(EXEC).map(|_| "it is of no use without exec".into())
        } else {
            None
        }
    }

    /// Why the session's version of the tool would escape a required sandbox, or `None` if it would not.
    pub(crate) fn escape(self, tool: &str) -> Option<String> {
        let own = self.agents.get(&self.spec.agent)?.own_tool(tool)?.sandbox.as_deref();
        if self.spec.needs_sandbox && tool == EXEC && own.is_none() {
            return Some(format!("a sandbox is required, and the agent `{}` has none", self.spec.agent));
        }
        self.spec.lineage.iter().find_map(|name| {
            let theirs = self.agents.get(name)?.own_tool(tool)?.sandbox.as_deref()?;
            (own != Some(theirs)).then(|| {
                format!(
                    "`{name}` works in the sandbox {theirs}, and the agent `{}` does not",
                    self.spec.agent
                )
            })
        })
    }

    /// Why an ancestor lacks the tool, or `None` if all of them have it.
    pub(crate) fn by_ancestors(self, tool: &str) -> Option<String> {
        self.spec.lineage.iter().rev().find_map(|name| {
            let rule = self.by_agent(name, &self.spec.ancestor_models, tool)?;
            Some(format!("its ancestor `{name}` lacks it ({rule})"))
        })
    }

    /// Why the named agent's rules remove the tool, or `None` if they do not.
    pub(crate) fn by_agent(self, name: &str, other_models: &[String], tool: &str) -> Option<String> {
        let has = |agent: &&Agent| agent.own_tool(tool).is_some() || tool.parse::<Builtin>().is_ok();
        let Some(agent) = self.agents.get(name).filter(has) else {
            return Some("the agent has no such tool".into());
        };
        // The tools do not change on failover, so the rules for every model that the session may call apply.
        let fallbacks = agent.fallbacks.iter().map(String::as_str);
        let fallbacks = fallbacks.chain(agent.own_model().filter(|_| !agent.fallbacks.is_empty()));
        let models = other_models.iter().chain([&self.spec.model]).map(String::as_str).chain(fallbacks);
        let applies = |scope: &Scope| match scope {
            Scope::Provider(provider) => models.clone().any(|model| {
                [model, model.split('/').next().unwrap_or_default()]
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case(provider))
            }),
            Scope::Channel(channel) => {
                self.spec.channel.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(channel))
            }
            Scope::Guests => self.spec.is_guest,
            Scope::Sandbox => agent.own_tool(EXEC).is_some_and(|exec| exec.sandbox.is_some()),
            Scope::Subagents => self.spec.depth > 0,
        };
        agent.rules.iter().filter(|rule| rule.scopes.iter().all(applies)).find_map(|rule| rule.removal(tool))
    }
}
