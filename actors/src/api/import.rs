//! Imports a tree that ran in another program, one session at a time.
//!
//! A session is stored with a stop in its inbox, which its last commit consumes. So a supervisor that takes over a
//! partly imported tree runs nothing of it. Until that commit its spec is marked, which is how the next import knows.

use std::collections::HashMap;
use std::sync::Arc;

use super::supervisor::Supervisor;
use crate::catalog::SpawnOptions;
use crate::limits::MAX_TEXT_BYTES;
use crate::machine::{ImportedCommit, LogBuilder, Mail, Record};
use crate::runtime::writes::{encode, encode_post, refusal_error};
use crate::store::{Ack, Commit, Query, Refusal, Write};
use crate::text::clip;
use crate::types::imported::{ImportedSession, ImportedStep};
use crate::types::validate::check_name;
use crate::{Error, Row, SessionId, Spec, Status};

/// The trigger of a session until all of it is stored.
const UNFINISHED: &str = "an import that is unfinished";
/// The id of the stop, which is a session's first mail.
const STOP_MAIL_ID: u64 = 1;

/// A tree on its way into the store, from [`Supervisor::import`].
///
/// What its sessions spent shows in their rows, and counts against no budget or limit.
#[derive(Debug)]
#[must_use = "the tree is not whole until `finish`"]
pub struct Import {
    supervisor: Supervisor,
    key: String,
    /// The root that an interrupted import has left.
    leftover: Option<Row>,
    fence: u64,
    /// The number of the tree's last record.
    seq: u64,
    sessions: HashMap<String, StoredSession>,
    /// The commit that settles the root, and so comes last.
    root_commit: Option<ImportedCommit>,
}

/// A session as its last commit left it.
#[derive(Debug)]
struct StoredSession {
    spec: Spec,
    seq: u64,
    last_commit: Option<ImportedCommit>,
}

impl Supervisor {
    /// Begins to import the tree whose root has this key, or returns `None` if that has been done. Nothing is written
    /// yet. If an earlier import of it was interrupted and nobody has used the tree since, this one replaces it.
    pub async fn import(&self, key: &str) -> Result<Option<Import>, Error> {
        let store = &self.runtime.store;
        let leftover = store.rows(Query::Id(SessionId::of_imported_root(key))).await?.pop();
        match &leftover {
            None if !store.rows(Query::Key(key.into())).await?.is_empty() => return Err(taken(key)),
            None => {}
            Some(row) if row.spec.trigger.as_deref() != Some(UNFINISHED) => return Ok(None),
            Some(row) => {
                let has_mail =
                    store.load(row.spec.id).await?.is_some_and(|stored| stored.last_mail > STOP_MAIL_ID);
                if has_mail && !row.is_ending && row.status != Status::Ended {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Import {
            supervisor: self.clone(),
            key: key.into(),
            leftover,
            fence: 0,
            seq: 0,
            sessions: HashMap::new(),
            root_commit: None,
        }))
    }
}

impl Import {
    /// Stores a session: the root first, and each other after its parent. One that is refused as
    /// [invalid](Error::Invalid), or for its [agent](Error::UnknownAgent), changes nothing, and others may follow.
    pub async fn add(&mut self, mut session: ImportedSession) -> Result<(), Error> {
        let runtime = Arc::clone(&self.supervisor.runtime);
        let key = session.key.clone();
        let spec = self.build_spec(&mut session)?;
        let mut log = LogBuilder::new(spec.clone(), session.steps, &runtime.catalog.secrets);
        let last = log.settle(session.ended_at, session.end_reason, session.failure);
        let marked = Spec { trigger: Some(UNFINISHED.into()), is_quiet: true, ..spec.clone() };

        let mut commits = Vec::new();
        match &session.parent {
            None => self.create_root(marked).await?,
            Some(parent) => {
                for query in [Query::Key(spec.key.clone()), Query::Id(spec.id)] {
                    if !runtime.store.rows(query).await?.is_empty() {
                        return Err(taken(&key));
                    }
                }
                commits.push(self.create_child(parent, marked)?);
            }
        }
        self.sessions.insert(key.clone(), StoredSession { spec: spec.clone(), seq: 0, last_commit: None });
        for imported in log.commits {
            commits.push(self.commit(&key, imported)?);
        }
        match session.parent {
            None => self.root_commit = Some(last),
            Some(_) => commits.push(self.settle(&key, last)?),
        }
        let writes = commits.into_iter().map(|commit| Write::Commit(Box::new(commit)));
        self.write(&spec, writes.collect()).await.map(drop)
    }

    /// Completes the import by settling the root.
    pub async fn finish(mut self) -> Result<(), Error> {
        let key = self.key.clone();
        let last = self.root_commit.take().ok_or_else(|| missing(&key))?;
        let commit = Write::Commit(Box::new(self.settle(&key, last)?));
        let spec = self.sessions.remove(&key).ok_or_else(|| missing(&key))?.spec;
        self.write(&spec, vec![commit]).await.map(drop)
    }

    fn build_spec(&self, session: &mut ImportedSession) -> Result<Spec, Error> {
        let catalog = &self.supervisor.runtime.catalog;
        let secrets = &catalog.secrets;
        let key = &session.key;
        let parent = match &session.parent {
            Some(parent) => Some(&self.sessions.get(parent).ok_or_else(|| missing(parent))?.spec),
            None if *key == self.key && self.sessions.is_empty() => None,
            None => return Err(Error::Invalid(format!("this tree has one root, {}", self.key))),
        };
        let parts = key.strip_prefix("agent:").and_then(|rest| rest.split_once(':'));
        let (agent, name) = parts.ok_or_else(|| Error::Invalid("a key is `agent:AGENT:NAME`".into()))?;
        check_name("name or key", name)?;
        if let Some(label) = &session.label {
            check_name("label", label)?;
        }
        catalog.agent(agent)?;

        let first = session.steps.iter().find_map(|(_, step)| match step {
            ImportedStep::Told { text, .. } if !text.trim().is_empty() => Some(text),
            _ => None,
        });
        let task = session.task.as_ref().or(first).map_or(name, String::as_str);
        let mut options = SpawnOptions {
            agent: agent.into(),
            task: clip(&secrets.redacted(task), MAX_TEXT_BYTES),
            label: session.label.take().map(|label| secrets.redacted(label)),
            model: session.model.take(),
            stays_open: parent.is_none(),
            ..SpawnOptions::default()
        };
        let id = match parent {
            None => SessionId::of_imported_root(key),
            Some(parent) => {
                name.strip_prefix("subagent:").and_then(|id| id.parse().ok()).unwrap_or(parent.id.child(key))
            }
        };
        let mut spec = catalog.base_spec(&mut options, id, parent, session.started_at)?;
        spec.key.clone_from(key);
        spec.ordinal = u32::try_from(self.sessions.len()).unwrap_or(u32::MAX);
        spec.thinking = session.thinking.or(spec.thinking);
        if let Some(mut tools) = session.tools.take() {
            tools.retain(|tool| spec.tools.as_ref().is_none_or(|above| above.contains(tool)));
            spec.tools = Some(tools);
        }
        spec.settings.append(&mut session.settings);
        Ok(spec)
    }

    async fn create_root(&mut self, root: Spec) -> Result<(), Error> {
        if let Some(leftover) = self.leftover.take() {
            // The claim fails if that import is still going on.
            match self.write(&root, vec![Write::Claim(root.id)]).await {
                Ok(_) | Err(Error::TooLate { .. }) => self.supervisor.handle(leftover).delete().await?,
                Err(error) => return Err(error),
            }
        }
        let create = Write::Create(Box::new(root.clone()), vec![encode_post(root.id, &Mail::Stop)?]);
        match self.write(&root, vec![create]).await? {
            Ack::Owned(ownership) => {
                self.fence = ownership.fence;
                self.seq = ownership.seq;
            }
            other => return Err(Error::Internal(format!("the store gave the wrong receipt: {other:?}"))),
        }
        Ok(())
    }

    /// Returns the last acknowledgement. All writes are sent before any is awaited, so they keep their order and share
    /// a batch. They have no callback, so this supervisor neither owns nor starts the tree.
    async fn write(&self, spec: &Spec, writes: Vec<Write>) -> Result<Ack, Error> {
        let runtime = &self.supervisor.runtime;
        if runtime.lifecycle.is_stopping() {
            return Err(runtime.lifecycle.stop_error());
        }
        let results: Vec<_> = writes.into_iter().map(|write| runtime.journal.send(write)).collect();
        let mut last = Ack::Done;
        for result in results {
            last = match result.await.map_err(|_| runtime.lifecycle.stop_error())? {
                Ok(ack) => ack,
                Err(Refusal::KeyTaken | Refusal::Fenced | Refusal::Unread | Refusal::Conflict) => {
                    return Err(Error::OwnedElsewhere { key: spec.key.clone() });
                }
                Err(refusal) => return Err(refusal_error(refusal, spec)),
            };
        }
        Ok(last)
    }

    fn create_child(&mut self, parent: &str, child: Spec) -> Result<Commit, Error> {
        let latest = self.sessions.get(parent).and_then(|stored| stored.last_commit.clone());
        let records = vec![Record::Imported { child: child.id, title: child.title() }];
        let commit =
            self.commit(parent, ImportedCommit { records, ..latest.ok_or_else(|| missing(parent))? })?;
        Ok(Commit { posts: vec![encode_post(child.id, &Mail::Stop)?], children: vec![child], ..commit })
    }

    fn settle(&mut self, key: &str, last: ImportedCommit) -> Result<Commit, Error> {
        let spec = self.sessions.get(key).map(|stored| stored.spec.clone());
        Ok(Commit { consumed: vec![STOP_MAIL_ID], spec, ..self.commit(key, last)? })
    }

    /// Nobody else writes to the tree, so the numbers that its records will take are known.
    fn commit(&mut self, key: &str, mut imported: ImportedCommit) -> Result<Commit, Error> {
        let stored = self.sessions.get_mut(key).ok_or_else(|| missing(key))?;
        let records = std::mem::take(&mut imported.records);
        let count = records.len() as u64;
        self.seq += count;
        let commit = Commit {
            session: stored.spec.id,
            fence: self.fence,
            after: std::mem::replace(&mut stored.seq, self.seq),
            seen: STOP_MAIL_ID,
            at: imported.at,
            records: encode(&records)?,
            count,
            status: imported.status,
            progress: imported.progress.clone(),
            ..Commit::default()
        };
        stored.last_commit = Some(imported);
        Ok(commit)
    }
}

fn taken(key: &str) -> Error {
    Error::Invalid(format!(
        "another session here has the key {key}; reset or delete that one, and import again"
    ))
}

fn missing(key: &str) -> Error {
    Error::Invalid(format!("{key} has not come over"))
}
