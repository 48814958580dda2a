//! Adding jobs and sessions to the store. Whatever an earlier import added is left as it is.

use broodline::config::Config;
use broodline::import::ImportedSession;
use broodline::schedule::Schedule;
use broodline::tools::Workspace;
use broodline::{Agent, Builder, EndReason, Error, NoteSwap, Reply, Settings, Supervisor, Timestamp};
use sha2::{Digest, Sha256};

use super::config::providers::NO_PROVIDER;
use super::config::{approvals, policy};
use super::jobs;
use super::names::one_line;
use super::plan::Plan;
use super::report::Report;
use super::sessions::discover::{End, Session};
use super::sessions::messages::{self, Losses};
use super::sessions::{branch, transcript};
use super::source::json::Fields;

/// A note with this prefix and a hash of the job's id marks a job as imported.
const IMPORTED_JOB_PREFIX: &str = "broodline.imported_job/";

pub(crate) struct Stores {
    /// The supervisor of the user's store.
    pub(crate) real: Supervisor,
    /// The supervisor to write to, which in a dry run has a throwaway store.
    pub(crate) written: Supervisor,
    /// The config under which the sessions and jobs will continue.
    pub(crate) config: Config,
    /// Whether that config is the user's own, kept in place of the imported one.
    pub(crate) is_users_own: bool,
    /// The settings that tie a root to that config.
    pub(crate) settings: Settings,
}

impl Stores {
    fn has_provider_of(&self, model: &str) -> bool {
        let is_in_use = |(provider, _)| self.config.model_names().providers_in_use().contains(&provider);
        !self.is_users_own || self.config.model_names().split(model).is_ok_and(is_in_use)
    }

    fn check_agent(&self, agent: &str, report: &mut Report) -> bool {
        let is_known = !self.is_users_own || self.config.agent_names().any(|name| name == agent);
        if !is_known {
            report.remark(format!("The sessions and jobs of {agent} need [agents.{agent}] in your config."));
        }
        is_known
    }
}

impl Plan {
    /// Registers the agents and secrets. The agents need only their names, as nothing runs.
    pub(crate) fn configure(&self, mut builder: Builder) -> Builder {
        for name in self.agents.keys() {
            builder = builder.agent(name, Agent::default());
        }
        self.secrets.all().fold(builder, Builder::secret)
    }

    pub(crate) async fn store_jobs(&self, stores: &Stores, report: &mut Report) -> Result<(), Error> {
        let notes = stores.real.notes(IMPORTED_JOB_PREFIX).await?;
        let present = Schedule::new(&stores.real).list().await?;
        for (given, number) in self.jobs.iter().zip(1..) {
            let what = given.text("name").map_or(format!("job {number}"), |name| format!("the job `{name}`"));
            let id = Sha256::digest(given.text("id").map_or_else(|| given.to_string(), String::from));
            let note =
                id.iter().fold(IMPORTED_JOB_PREFIX.to_owned(), |note, byte| format!("{note}{byte:02x}"));
            let mut job = match jobs::read(given, self, report) {
                _ if notes.iter().any(|(name, _)| *name == note) => {
                    report.record(false, what);
                    continue;
                }
                Ok(job) => job,
                Err(reason) => {
                    report.skip(what, reason);
                    continue;
                }
            };
            job.settings = self.settings(&job.agent, stores);
            if let Some(model) = job.model.take_if(|model| !stores.has_provider_of(model)) {
                report.skip(format!("the model {model} of {what}"), "your config lacks its provider");
            }
            stores.check_agent(&job.agent, report);
            job.message = stores.real.redacted(&job.message);
            // An import may have been cut short between the job and its note.
            let is_new = present.iter().all(|entry| entry.job != job);
            if is_new && let Err(error) = Schedule::new(&stores.written).add(job).await {
                report.skip(what, skip_reason(error)?);
                continue;
            }
            stores.written.swap_note(NoteSwap::new(note, None, Some("{}".into()))).await?;
            report.record(is_new, what);
            report.remark("Imported jobs are disabled. `broodline cron enable JOB` turns one on.");
        }
        Ok(())
    }

    /// Returns the agent and name of the root that was last used.
    pub(crate) async fn store_sessions(
        &self,
        stores: &Stores,
        report: &mut Report,
    ) -> Result<Option<(&str, &str)>, Error> {
        let mut roots = 0;
        let mut subagents = 0;
        let mut present = 0;
        let mut latest = None;
        for (root, tree) in self.trees.iter().filter_map(|tree| Some((tree.first()?, tree))) {
            match self.store_tree(root, tree, stores, report).await {
                Ok(None) => present += 1,
                Ok(Some(count)) => {
                    roots += 1;
                    subagents += count - 1;
                    if stores.check_agent(&root.agent, report) {
                        latest = Some((root.agent.as_str(), root.name()));
                    }
                }
                Err(error) => report.skip(with_subagents(root, tree), skip_reason(error)?),
            }
        }
        if roots > 0 {
            report.record(true, format!("{roots} session(s), with {subagents} subagent(s)"));
        }
        if present > 0 {
            report.record(false, format!("{present} session(s), with their subagents"));
        }
        Ok(latest)
    }

    /// Returns the number of sessions imported, or `None` if the tree is already in the store.
    async fn store_tree(
        &self,
        root: &Session,
        tree: &[Session],
        stores: &Stores,
        report: &mut Report,
    ) -> Result<Option<usize>, Error> {
        let Some(mut import) = stores.real.import(&root.key).await? else {
            for session in &tree[1..] {
                match stores.real.find(&session.key).await {
                    Err(Error::UnknownTarget { .. }) => report
                        .skip(&session.key, "its root is here already; delete that to import its tree anew"),
                    found => drop(found?),
                }
            }
            return Ok(None);
        };
        let mut count = 0;
        for session in tree {
            let stored = match self.translate(session, stores, report) {
                Err(error) => Err(Error::Invalid(error.to_string())),
                Ok(_) if report.is_dry => Ok(()),
                Ok(past) => import.add(past).await,
            };
            match stored {
                Ok(()) => count += 1,
                Err(error) if session.parent.is_some() => report.skip(&session.key, skip_reason(error)?),
                Err(error) => return Err(error),
            }
        }
        if !report.is_dry {
            import.finish().await?;
        }
        Ok(Some(count))
    }

    fn translate(
        &self,
        session: &Session,
        stores: &Stores,
        report: &mut Report,
    ) -> Result<ImportedSession, super::error::Error> {
        let Session { key, entry, run, .. } = session;
        let entries =
            session.transcript.as_ref().map(|source| transcript::read(source, &self.source, report));
        let entries = entries.transpose()?.unwrap_or_default();
        let times = [run.time("createdAt"), entries.iter().find_map(|entry| entry.time("timestamp"))];
        let started_at = times.into_iter().flatten().min().or(entry.time("updatedAt"));
        let mut past = ImportedSession::new(key, started_at.unwrap_or_else(Timestamp::now));

        let (branch, abandoned) = branch::current(&entries);
        let mut losses = Losses::new();
        if abandoned > 0 {
            losses.insert("messages on branches that were abandoned", abandoned);
        }
        messages::replay(&branch, &mut past, &mut losses);
        for (what, count) in losses {
            report.skip(format!("{count} in {key}"), what);
        }
        past.ended_at = session.execution().time("endedAt").or(entry.time("updatedAt")).unwrap_or_default();
        past.task = run.text("task").map(Into::into);
        if session.transcript.is_none() {
            report
                .skip(format!("the transcript of {key}"), "OpenClaw has none, so the session comes without");
            if let Some(task) = run.text("task") {
                past.told(past.started_at, task, Vec::new());
            }
            if let Some(result) = run.text("completion.resultText").or(run.text("frozenResultText")) {
                past.replied(past.ended_at, run.text("model").unwrap_or_default(), Reply::text(result));
            }
        }
        match session.end() {
            End::Settled(reason) => past.end_reason = reason,
            End::Failed(kind, message) => past.failure = Some((kind, message)),
            End::Unfinished => {
                past.end_reason = EndReason::Killed;
                let how = if session.parent.is_some() { "retry" } else { "run --session" };
                report.remark(format!(
                    "{key} had not finished. It is stopped, and `broodline {how}` continues it."
                ));
            }
        }

        self.translate_options(session, &mut past, stores, report);
        Ok(past)
    }

    /// Sets the model, tools and other options with which the session will continue.
    fn translate_options(
        &self,
        session: &Session,
        past: &mut ImportedSession,
        stores: &Stores,
        report: &mut Report,
    ) {
        let Session { key, entry, run, .. } = session;
        let defaults = self.agents.get(&session.agent);
        let named = |provider, model| {
            let model = entry.text(model)?;
            self.providers.find(&entry.text(provider).map_or(model.into(), |name| format!("{name}/{model}")))
        };
        // Under a config of the user's own, no transcript goes to a provider that only OpenClaw's names.
        let own =
            named("providerOverride", "modelOverride").or_else(|| self.providers.find(run.text("model")?));
        past.model = own
            .filter(|model| stores.has_provider_of(model))
            .or_else(|| defaults?.model.clone().filter(|_| !stores.is_users_own))
            .or_else(|| stores.config.model_of(&session.agent))
            .or_else(|| named("modelProvider", "model"));
        past.tools = policy::tools_of(entry);
        if approvals::is_restricted(entry) {
            report.remark(format!("{key} had its own limits on commands, so here it can run none."));
        }
        if entry.text("modelOverride").is_some() && named("providerOverride", "modelOverride").is_none() {
            report.skip(format!("the model that {key} was switched to"), NO_PROVIDER);
        }
        if entry.word("authProfileOverrideSource") == "user" {
            report.skip(format!("the key that {key} was pinned to"), "`prefer_key` is for a whole agent");
        }
        let level = entry.text("thinkingLevel").and_then(|level| level.parse().ok());
        past.thinking = level.or(defaults.and_then(|defaults| defaults.thinking));
        past.label = run.text("label").or(entry.text("label")).map(|label| one_line(&self.redacted(label)));
        past.parent = session.parent.clone();
        past.settings = self.settings(&session.agent, stores);
    }

    fn settings(&self, agent: &str, stores: &Stores) -> Settings {
        let own = self.agents.get(agent).and_then(|defaults| defaults.workspace.as_ref());
        let own = own.map(|directory| (Workspace::SETTING.into(), directory.to_string_lossy().into_owned()));
        stores.settings.clone().into_iter().chain(own).collect()
    }
}

/// Returns the reason why one item was refused. Any other error ends the import.
fn skip_reason(error: Error) -> Result<String, Error> {
    match error {
        Error::Invalid(reason) | Error::Forbidden(reason) => Ok(reason),
        other => Err(other),
    }
}

fn with_subagents(root: &Session, tree: &[Session]) -> String {
    match tree.len() - 1 {
        0 => root.key.clone(),
        count => format!("{} and its {count} subagent(s)", root.key),
    }
}
