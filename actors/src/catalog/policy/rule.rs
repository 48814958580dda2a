//! Allow and deny lists for tools.

use super::names::{self, Profile, covers};

/// Allow and deny lists that remove tools from the sessions of an [agent](crate::Agent::rule) and their
/// descendants.
///
/// An entry is a tool's name in any letter case, a glob with `*`, or a group such as `group:fs`. One that matches no
/// tool is an error when the supervisor starts.
///
/// ```
/// use broodline_actors::{Agent, Profile, ToolRule};
///
/// let agent = Agent::default()
///     .rule(ToolRule::new("ours").profile(Profile::Coding).deny(["group:web"]))
///     .rule(ToolRule::new("small models").for_provider("ollama").allow(["read"]));
/// ```
#[derive(Clone, Debug)]
#[doc(alias("allowlist", "denylist", "policy"))]
pub struct ToolRule {
    name: String,
    pub(super) scopes: Vec<Scope>,
    profile: Option<Profile>,
    also_allow: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
}

/// A condition that a session must meet for a rule to apply.
#[derive(Clone, Debug)]
pub(super) enum Scope {
    Provider(String),
    Channel(String),
    Guests,
    Sandbox,
    Subagents,
}

impl ToolRule {
    /// Creates an empty rule. Its name appears in refusals.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            scopes: Vec::new(),
            profile: None,
            also_allow: Vec::new(),
            allow: Vec::new(),
            deny: Vec::new(),
        }
    }

    /// Keeps only the tools of this profile.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Adds these tools to its profile. This does not restore a tool that another list or rule removes.
    pub fn also_allow(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.also_allow.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Keeps only these tools. An empty list keeps all.
    pub fn allow(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Removes these tools, even if another list allows them.
    pub fn deny(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.deny.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Applies the rule only if the session's model or a fallback has this name or is named `PROVIDER/…`.
    pub fn for_provider(self, provider: impl Into<String>) -> Self {
        self.with_scope(Scope::Provider(provider.into()))
    }

    /// Applies the rule only to tasks from this [channel](crate::Spawn::channel).
    pub fn for_channel(self, channel: impl Into<String>) -> Self {
        self.with_scope(Scope::Channel(channel.into()))
    }

    /// Applies the rule only to tasks from a [guest](crate::Spawn::guest).
    pub fn for_guests(self) -> Self {
        self.with_scope(Scope::Guests)
    }

    /// Applies the rule only if the agent's `exec` is in a [sandbox](crate::Tool::sandbox).
    pub fn for_sandbox(self) -> Self {
        self.with_scope(Scope::Sandbox)
    }

    /// Applies the rule only to subagents.
    pub fn for_subagents(self) -> Self {
        self.with_scope(Scope::Subagents)
    }

    fn with_scope(mut self, scope: Scope) -> Self {
        self.scopes.push(scope);
        self
    }

    /// The names that are valid in any list, whichever tools exist: the groups and the standard tools.
    pub fn standard_names() -> impl Iterator<Item = &'static str> {
        names::standard()
    }

    /// Returns the first entry that matches neither one of `tools` nor a [standard
    /// name](Self::standard_names). Such an entry is probably a typo.
    pub fn unmatched(&self, tools: &[&str]) -> Option<&str> {
        let mut entries = [&self.also_allow, &self.allow, &self.deny].into_iter().flatten();
        let matches = |entry: &str| {
            names::standard().any(|tool| covers(entry, tool)) || tools.iter().any(|tool| covers(entry, tool))
        };
        entries.find(|entry| !matches(entry)).map(String::as_str)
    }

    /// Whether the rule's lists keep this tool. The conditions on where the rule applies are ignored.
    pub fn keeps(&self, tool: &str) -> bool {
        self.removal(tool).is_none()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Which of its lists removes the tool, if one does.
    pub(crate) fn removal(&self, tool: &str) -> Option<String> {
        let entry = |list: &[String]| list.iter().find(|entry| covers(entry, tool)).cloned();
        let list = if let Some(entry) = entry(&self.deny) {
            format!("deny has `{entry}`")
        } else if let Some(profile) = self.profile
            && !profile.has(tool)
            && entry(&self.also_allow).is_none()
        {
            format!("the profile {profile} lacks it")
        } else if !self.allow.is_empty() && entry(&self.allow).is_none() {
            "allow lacks it".into()
        } else {
            return None;
        };
        Some(format!("{}: {list}", self.name))
    }
}
