use super::names::{self, Profile, covers};

/// Lists that take tools away from the sessions of an [agent](crate::Agent::rule), and from their descendants.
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
pub struct ToolRule {
    name: String,
    pub(super) scopes: Vec<Scope>,
    profile: Option<Profile>,
    also_allow: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
}

/// What must be true of a session for a rule to hold.
#[derive(Clone, Debug)]
pub(super) enum Scope {
    Provider(String),
    Channel(String),
    Guests,
    Sandbox,
    Subagents,
}

impl ToolRule {
    /// A rule that removes nothing yet. The name is how refusals speak of it.
    pub fn new(name: impl Into<String>) -> Self {
        let (also_allow, allow, deny) = Default::default();
        Self { name: name.into(), scopes: Vec::new(), profile: None, also_allow, allow, deny }
    }

    /// Keeps only the tools of this profile.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Widens its profile by these. It brings back nothing that another list or rule removes.
    pub fn also_allow(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.also_allow.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Keeps only these. An empty list keeps all.
    pub fn allow(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allow.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Removes these, whatever allows them.
    pub fn deny(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.deny.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Has it hold only where the session's model, or a fallback, has this name or is named `PROVIDER/…`.
    pub fn for_provider(self, provider: impl Into<String>) -> Self {
        self.within(Scope::Provider(provider.into()))
    }

    /// Has it hold only for tasks that came by this [channel](crate::Spawn::channel).
    pub fn for_channel(self, channel: impl Into<String>) -> Self {
        self.within(Scope::Channel(channel.into()))
    }

    /// Has it hold only for tasks from a [guest](crate::Spawn::guest).
    pub fn for_guests(self) -> Self {
        self.within(Scope::Guests)
    }

    /// Has it hold only where the agent's `exec` is in a [sandbox](crate::Tool::sandbox).
    pub fn for_sandbox(self) -> Self {
        self.within(Scope::Sandbox)
    }

    /// Has it hold only below the root.
    pub fn for_subagents(self) -> Self {
        self.within(Scope::Subagents)
    }

    fn within(mut self, scope: Scope) -> Self {
        self.scopes.push(scope);
        self
    }

    /// The names that any list may hold, whichever tools there are: the groups, and the tools in them.
    #[doc(hidden)]
    pub fn standard_names() -> impl Iterator<Item = &'static str> {
        names::standard()
    }

    /// The first entry that matches neither one of these tools nor a [standard name](Self::standard_names).
    #[doc(hidden)]
    pub fn unmatched(&self, tools: &[&str]) -> Option<&str> {
        let mut entries = [&self.also_allow, &self.allow, &self.deny].into_iter().flatten();
        let matches = |entry: &str| {
            names::standard().any(|tool| covers(entry, tool)) || tools.iter().any(|tool| covers(entry, tool))
        };
        entries.find(|entry| !matches(entry)).map(String::as_str)
    }

    /// Whether its lists leave this tool, wherever it holds.
    #[doc(hidden)]
    pub fn keeps(&self, tool: &str) -> bool {
        self.removal(tool).is_none()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Which of its lists removes the tool, if one does.
    pub(super) fn removal(&self, tool: &str) -> Option<String> {
        let entry = |list: &[String]| list.iter().find(|entry| covers(entry, tool)).cloned();
        let list = match self.profile {
            _ if let Some(entry) = entry(&self.deny) => format!("deny has `{entry}`"),
            Some(profile) if !profile.has(tool) && entry(&self.also_allow).is_none() => {
                format!("the profile {profile} lacks it")
            }
            _ if !self.allow.is_empty() && entry(&self.allow).is_none() => "allow lacks it".into(),
            _ => return None,
        };
        Some(format!("{}: {list}", self.name))
    }
}
