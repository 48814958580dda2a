//! Jobs and sessions, into the store. What an earlier import stored is left as it is, whatever has become of it.

use broodline::config::Config;
use broodline::import::ImportedSession;
use broodline::limits::MAX_NAME_CHARS;
use broodline::schedule::Schedule;
use broodline::tools::Workspace;
use broodline::{Agent, Builder, EndReason, Error, NoteSwap, Reply, Settings, Supervisor, Timestamp};
use sha2::{Digest, Sha256};

use super::json::Fields;
use super::messages::{self, Losses};
use super::providers::NO_PROVIDER;
use super::sessions::{End, Session};
use super::{Fault, Plan, Report, branch, commands, jobs, policy, transcript};

/// With a hash of its id, this marks a job that has come over.
const JOB_NOTE: &str = "broodline.imported_job/";

pub(crate) struct Stores {
    /// The user's.
    pub(crate) real: Supervisor,
    /// The same, or in a dry run one that is thrown away.
    pub(crate) written: Supervisor,
    /// The one that sessions and jobs go on under.
    pub(crate) config: Config,
    /// Whether that stands where the imported one would have been written.
    pub(crate) is_users_own: bool,
    /// What ties a root to it.
    pub(crate) settings: Settings,
}

impl Stores {
    fn names_provider_of(&self, model: &str) -> bool {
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
    /// Its agents need only their names, as nothing runs.
    pub(crate) fn equip(&self, builder: Builder) -> Builder {
        let builder = self.agents.keys().fold(builder, |builder, name| builder.agent(name, Agent::default()));
        self.secrets.all().fold(builder, Builder::secret)
    }

    pub(crate) async fn store_jobs(&self, stores: &Stores, report: &mut Report) -> Result<(), Error> {
        let (notes, present) =
            (stores.real.notes(JOB_NOTE).await?, Schedule::new(&stores.real).list().await?);
        for (given, number) in self.jobs.iter().zip(1..) {
            let what = given.text("name").map_or(format!("job {number}"), |name| format!("the job `{name}`"));
            let id = Sha256::digest(given.text("id").map_or_else(|| given.to_string(), String::from));
            let note = id.iter().fold(JOB_NOTE.to_owned(), |note, byte| format!("{note}{byte:02x}"));
            let mut job = match jobs::read(given, self, report) {
                _ if notes.iter().any(|(name, _)| *name == note) => {
                    report.count(false, what);
                    continue;
                }
                Ok(job) => job,
                Err(why) => {
                    report.leave(what, why);
                    continue;
                }
            };
            job.settings = self.settings(&job.agent, stores);
            job.model.take_if(|model| !stores.names_provider_of(model)).inspect(|model| {
                report.leave(format!("the model {model} of {what}"), "your config lacks its provider");
            });
            stores.check_agent(&job.agent, report);
            job.message = stores.real.redacted(&job.message);
            // An import may have been cut short between the job and its note.
            let is_new = present.iter().all(|entry| entry.job != job);
            if is_new && let Err(error) = Schedule::new(&stores.written).add(job).await {
                report.leave(what, refusal(error)?);
                continue;
            }
            stores.written.swap_note(NoteSwap::new(note, None, Some("{}".into()))).await?;
            report.count(is_new, what);
            report.remark("Imported jobs are disabled. `broodline cron enable JOB` turns one on.");
        }
        Ok(())
    }

    /// Gives the agent and name of the root that was last used.
    pub(crate) async fn store_sessions(
        &self,
        stores: &Stores,
        report: &mut Report,
    ) -> Result<Option<(&str, &str)>, Error> {
        let (mut roots, mut subagents, mut present, mut latest) = (0, 0, 0, None);
        for (root, tree) in self.trees.iter().filter_map(|tree| Some((tree.first()?, tree))) {
            match self.store_tree(root, tree, stores, report).await {
                Ok(None) => present += 1,
                Ok(Some(count)) => {
                    (roots, subagents) = (roots + 1, subagents + count - 1);
                    if stores.check_agent(&root.agent, report) {
                        latest = Some((root.agent.as_str(), root.name()));
                    }
                }
                Err(error) => report.leave(with_subagents(root, tree), refusal(error)?),
            }
        }
        if roots > 0 {
            report.count(true, format!("{roots} session(s), with {subagents} subagent(s)"));
        }
        if present > 0 {
            report.count(false, format!("{present} session(s), with their subagents"));
        }
        Ok(latest)
    }

    /// How many sessions came over, or `None` if the tree is here already.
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
                        .leave(&session.key, "its root is here already; delete that to import its tree anew"),
                    found => drop(found?),
                }
            }
            return Ok(None);
        };
        let mut count = 0;
        for session in tree {
            let stored = match self.recall(session, stores, report) {
                Err(fault) => Err(Error::Invalid(fault.to_string())),
                Ok(_) if report.is_dry => Ok(()),
                Ok(past) => import.add(past).await,
            };
            match stored {
                Ok(()) => count += 1,
                Err(error) if session.parent.is_some() => report.leave(&session.key, refusal(error)?),
                Err(error) => return Err(error),
            }
        }
        if !report.is_dry {
            import.finish().await?;
        }
        Ok(Some(count))
    }

    fn recall(
        &self,
        session: &Session,
        stores: &Stores,
        report: &mut Report,
    ) -> Result<ImportedSession, Fault> {
        let Session { key, entry, run, .. } = session;
        let entries = session.transcript.as_ref().map(|source| transcript::read(source, &self.home, report));
        let entries = entries.transpose()?.unwrap_or_default();
        let times = [run.time("createdAt"), entries.iter().find_map(|entry| entry.time("timestamp"))];
        let started_at = times.into_iter().flatten().min().or(entry.time("updatedAt"));
        let mut past = ImportedSession::new(key, started_at.unwrap_or_else(Timestamp::now));

        let ((branch, elsewhere), mut losses) = (branch::current(&entries), Losses::new());
        losses.extend((elsewhere > 0).then_some(("messages on branches that were abandoned", elsewhere)));
        messages::replay(&branch, &mut past, &mut losses);
        losses.into_iter().for_each(|(what, count)| report.leave(format!("{count} in {key}"), what));
        past.ended_at = session.execution().time("endedAt").or(entry.time("updatedAt")).unwrap_or_default();
        past.task = run.text("task").map(Into::into);
        if session.transcript.is_none() {
            report
                .leave(format!("the transcript of {key}"), "OpenClaw has none, so the session comes without");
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

        let defaults = self.agents.get(&session.agent);
        let named = |provider, model| {
            let model = entry.text(model)?;
            self.providers.find(&entry.text(provider).map_or(model.into(), |name| format!("{name}/{model}")))
        };
        // Under a config of the user's own, no transcript goes to a provider that only OpenClaw's names.
        let own =
            named("providerOverride", "modelOverride").or_else(|| self.providers.find(run.text("model")?));
        past.model = own
            .filter(|model| stores.names_provider_of(model))
            .or_else(|| defaults?.model.clone().filter(|_| !stores.is_users_own))
            .or_else(|| stores.config.model_of(&session.agent))
            .or_else(|| named("modelProvider", "model"));
        past.tools = policy::tools_of(entry);
        if commands::is_restricted(entry) {
            report.remark(format!("{key} had its own limits on commands, so here it can run none."));
        }
        if entry.text("modelOverride").is_some() && named("providerOverride", "modelOverride").is_none() {
            report.leave(format!("the model that {key} was switched to"), NO_PROVIDER);
        }
        if entry.word("authProfileOverrideSource") == "user" {
            report.leave(format!("the key that {key} was pinned to"), "`prefer_key` is for a whole agent");
        }
        let level = entry.text("thinkingLevel").and_then(|level| level.parse().ok());
        past.thinking = level.or(defaults.and_then(|defaults| defaults.thinking));
        past.label = run.text("label").or(entry.text("label")).map(|label| one_line(&self.redacted(label)));
        (past.parent, past.settings) = (session.parent.clone(), self.settings(&session.agent, stores));
        Ok(past)
    }

    fn settings(&self, agent: &str, stores: &Stores) -> Settings {
        let own = self.agents.get(agent).and_then(|defaults| defaults.workspace.as_ref());
        let own = own.map(|folder| (Workspace::SETTING.into(), folder.to_string_lossy().into_owned()));
        stores.settings.clone().into_iter().chain(own).collect()
    }
}

/// Why one thing was refused. Any other error ends the import.
fn refusal(error: Error) -> Result<String, Error> {
    match error {
        Error::Invalid(why) | Error::Forbidden(why) => Ok(why),
        other => Err(other),
    }
}

fn with_subagents(root: &Session, tree: &[Session]) -> String {
    match tree.len() - 1 {
        0 => root.key.clone(),
        count => format!("{} and its {count} subagent(s)", root.key),
    }
}

pub(super) fn one_line(label: &str) -> String {
    label.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_NAME_CHARS).collect()
}
