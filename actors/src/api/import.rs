//! Taking in a tree that ran in another program, a session at a time.
//!
//! A session is stored with a stop in its inbox, and its last commit uses that up. So whoever takes over a tree whose
//! import was cut short runs nothing of it. Until that commit its spec is marked, which is how the next import knows.

use std::collections::HashMap;

use crate::catalog::SpawnOptions;
use crate::limits::{MAX_TEXT_BYTES, check_name};
use crate::machine::{ImportedCommit, LogBuilder, Record};
use crate::runtime::Runtime;
use crate::store::{Ack, Commit, Query, Write};
use crate::text::clip;
use crate::types::imported::{ImportedSession, ImportedStep};
use crate::{Error, Row, SessionId, Spec, Spend, Status, Supervisor};

/// The trigger of a session until all of it is stored.
const UNFINISHED: &str = "an import that is unfinished";
/// The id of the stop, which is its first mail.
const STOP: u64 = 1;

/// A tree on its way into the store, from [`Supervisor::import`].
///
/// What its sessions spent shows in their rows, and counts against no budget or limit.
#[derive(Debug)]
#[must_use = "the tree is not whole until `finish`"]
pub struct Import {
    supervisor: Supervisor,
    key: String,
    /// What an import that was cut short has left.
    leftover: Option<Row>,
    fence: u64,
    /// The number of the tree's last record.
    seq: u64,
    members: HashMap<String, Member>,
    /// It settles the root, and so comes last.
    last: Option<ImportedCommit>,
}

/// A session as its last commit left it.
#[derive(Debug)]
struct Member {
    spec: Spec,
    seq: u64,
    passage: Option<ImportedCommit>,
}

impl Supervisor {
    /// Begins to take in the tree whose root has this key, or gives `None` if that has been done. Nothing is written
    /// yet. If an earlier import of it was cut short and nobody has used the tree since, this one replaces it.
    #[doc(hidden)]
    pub async fn import(&self, key: &str) -> Result<Option<Import>, Error> {
        let store = &self.runtime().store;
        let leftover = store.rows(Query::Id(SessionId::of_imported_root(key))).await?.pop();
        match &leftover {
            None if !store.rows(Query::Key(key.into())).await?.is_empty() => return Err(taken(key)),
            None => {}
            Some(row) if row.spec.trigger.as_deref() != Some(UNFINISHED) => return Ok(None),
            Some(row) => {
                let has_mail = store.load(row.spec.id).await?.is_some_and(|stored| stored.last_mail > STOP);
                if has_mail && !row.is_ending && row.status != Status::Ended {
                    return Ok(None);
                }
            }
        }
        let (supervisor, key, members) = (self.clone(), key.into(), HashMap::new());
        Ok(Some(Import { supervisor, key, leftover, fence: 0, seq: 0, members, last: None }))
    }
}

impl Import {
    /// Stores a session: the root first, and each other after its parent. One that is refused as
    /// [invalid](Error::Invalid), or for its [agent](Error::UnknownAgent), changes nothing, and others may follow.
    pub async fn add(&mut self, mut past: ImportedSession) -> Result<(), Error> {
        let supervisor = self.supervisor.clone();
        let (runtime, key) = (supervisor.runtime(), past.key.clone());
        let spec = self.describe(&mut past)?;
        let mut chronicle = LogBuilder::new(spec.clone(), past.steps, &runtime.catalog.secrets);
        let last = chronicle.settle(past.ended_at, past.end_reason, past.failure);
        let marked = Spec { trigger: Some(UNFINISHED.into()), is_quiet: true, ..spec.clone() };

        let mut commits = Vec::new();
        match &past.parent {
            None => self.create(marked).await?,
            Some(parent) => {
                for query in [Query::Key(spec.key.clone()), Query::Id(spec.id)] {
                    if !runtime.store.rows(query).await?.is_empty() {
                        return Err(taken(&key));
                    }
                }
                commits.push(self.bear(parent, marked)?);
            }
        }
        self.members.insert(key.clone(), Member { spec: spec.clone(), seq: 0, passage: None });
        for passage in chronicle.commits {
            commits.push(self.commit(&key, passage)?);
        }
        match past.parent {
            None => self.last = Some(last),
            Some(_) => commits.push(self.settle(&key, last)?),
        }
        let writes = commits.into_iter().map(|commit| Write::Commit(Box::new(commit)));
        runtime.write_past(&spec, writes.collect()).await.map(drop)
    }

    /// Settles the root.
    pub async fn finish(mut self) -> Result<(), Error> {
        let key = self.key.clone();
        let last = self.last.take().ok_or_else(|| missing(&key))?;
        let commit = Write::Commit(Box::new(self.settle(&key, last)?));
        let spec = self.members.remove(&key).ok_or_else(|| missing(&key))?.spec;
        self.supervisor.runtime().write_past(&spec, vec![commit]).await.map(drop)
    }

    fn describe(&self, past: &mut ImportedSession) -> Result<Spec, Error> {
        let catalog = &self.supervisor.runtime().catalog;
        let (key, secrets) = (&past.key, &catalog.secrets);
        let parent = match &past.parent {
            Some(parent) => Some(&self.members.get(parent).ok_or_else(|| missing(parent))?.spec),
            None if *key == self.key && self.members.is_empty() => None,
            None => return Err(Error::Invalid(format!("this tree has one root, {}", self.key))),
        };
        let parts = key.strip_prefix("agent:").and_then(|rest| rest.split_once(':'));
        let (agent, name) = parts.ok_or_else(|| Error::Invalid("a key is `agent:AGENT:NAME`".into()))?;
        check_name("name or key", name)?;
        past.label.iter().try_for_each(|label| check_name("label", label))?;
        catalog.agent(agent)?;

        let first = past.steps.iter().find_map(|(_, step)| match step {
            ImportedStep::Told { text, .. } if !text.trim().is_empty() => Some(text),
            _ => None,
        });
        let task = past.task.as_ref().or(first).map_or(name, String::as_str);
        let mut terms = SpawnOptions {
            agent: agent.into(),
            task: clip(&secrets.redacted(task), MAX_TEXT_BYTES),
            label: past.label.take().map(|label| secrets.redacted(label)),
            model: past.model.take(),
            stays_open: parent.is_none(),
            ..SpawnOptions::default()
        };
        let id = match parent {
            None => SessionId::of_imported_root(key),
            Some(parent) => {
                name.strip_prefix("subagent:").and_then(|id| id.parse().ok()).unwrap_or(parent.id.child(key))
            }
        };
        let mut spec = catalog.base_spec(&mut terms, id, parent, past.started_at)?;
        spec.key.clone_from(key);
        spec.ordinal = u32::try_from(self.members.len()).unwrap_or(u32::MAX);
        spec.thinking = past.thinking.or(spec.thinking);
        if let Some(mut tools) = past.tools.take() {
            tools.retain(|tool| spec.tools.as_ref().is_none_or(|above| above.contains(tool)));
            spec.tools = Some(tools);
        }
        spec.settings.append(&mut past.settings);
        Ok(spec)
    }

    async fn create(&mut self, root: Spec) -> Result<(), Error> {
        let runtime = self.supervisor.runtime();
        if let Some(leftover) = self.leftover.take() {
            // The claim fails if that import is still going on.
            match runtime.write_past(&root, vec![Write::Claim(root.id)]).await {
                Ok(_) | Err(Error::TooLate { .. }) => self.supervisor.handle(leftover).delete().await?,
                Err(error) => return Err(error),
            }
        }
        let create = Write::Create(Box::new(root.clone()), vec![Runtime::stop_for(root.id)?]);
        match runtime.write_past(&root, vec![create]).await? {
            Ack::Owned(ownership) => (self.fence, self.seq) = (ownership.fence, ownership.seq),
            other => return Err(Error::Internal(format!("the store gave the wrong receipt: {other:?}"))),
        }
        Ok(())
    }

    fn bear(&mut self, parent: &str, child: Spec) -> Result<Commit, Error> {
        let latest = self.members.get(parent).and_then(|member| member.passage.clone());
        let records = vec![Record::Imported { child: child.id, title: child.title() }];
        let commit =
            self.commit(parent, ImportedCommit { records, ..latest.ok_or_else(|| missing(parent))? })?;
        Ok(Commit { posts: vec![Runtime::stop_for(child.id)?], children: vec![child], ..commit })
    }

    fn settle(&mut self, key: &str, last: ImportedCommit) -> Result<Commit, Error> {
        let spec = self.members.get(key).map(|member| member.spec.clone());
        Ok(Commit { consumed: vec![STOP], spec, ..self.commit(key, last)? })
    }

    /// Nobody else writes to the tree, so the numbers that its records will take are known.
    fn commit(&mut self, key: &str, mut passage: ImportedCommit) -> Result<Commit, Error> {
        let member = self.members.get_mut(key).ok_or_else(|| missing(key))?;
        let records = std::mem::take(&mut passage.records);
        let count = records.len() as u64;
        self.seq += count;
        let commit = Commit {
            session: member.spec.id,
            fence: self.fence,
            after: std::mem::replace(&mut member.seq, self.seq),
            seen: STOP,
            at: passage.at,
            records: crate::runtime::encode(&records)?,
            count,
            consumed: Vec::new(),
            posts: Vec::new(),
            children: Vec::new(),
            status: passage.status,
            progress: passage.progress.clone(),
            charge: Spend::default(),
            accounts: Vec::new(),
            releases_hold: false,
            deletes: Vec::new(),
            closes: false,
            spec: None,
            snapshot: None,
        };
        member.passage = Some(passage);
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
