//! The tasks that a named session was given, by their keys, and where in its log each began.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::note::{Note, hash, remove_unless, session_exists};
use crate::{Error, Row, SessionId, Supervisor};

const PREFIX: &str = "broodline.tasks/";
const KEPT: usize = 500;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tasks {
    /// Changes with each, so that of two callers who found the session idle only one gets its task in.
    count: u64,
    /// Newest first: the key's hash, the session, and its last event before the task. A session's first task is
    /// stored before its id is known.
    keyed: VecDeque<(u64, Option<SessionId>, u64)>,
}

impl Tasks {
    pub(super) async fn of(supervisor: &Supervisor, agent: &str, name: &str) -> Result<Note<Self>, Error> {
        Note::read(supervisor, format!("{PREFIX}{agent}/{}", serde_json::Value::from(name))).await
    }

    pub(super) fn find(&self, key: &str) -> Option<(Option<SessionId>, u64)> {
        let wanted = hash(key);
        self.keyed.iter().find(|(key, ..)| *key == wanted).map(|&(_, session, after)| (session, after))
    }

    pub(super) fn add(&mut self, key: Option<&str>, earlier: Option<&Row>) {
        self.count += 1;
        if let Some(key) = key {
            self.keyed.truncate(KEPT - 1);
            self.keyed.push_front((
                hash(key),
                earlier.map(|row| row.spec.id),
                earlier.map_or(0, |row| row.seq),
            ));
        }
    }

    /// Ties a first task to its session, since after `/new` the name is another's.
    pub(super) async fn tie(
        supervisor: &Supervisor,
        agent: &str,
        name: &str,
        id: SessionId,
    ) -> Result<(), Error> {
        loop {
            let mut note = Self::of(supervisor, agent, name).await?;
            note.value.keyed.iter_mut().for_each(|(_, session, _)| *session = session.or(Some(id)));
            match note.write(supervisor).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
        }
    }
}

/// The keys are needed while the name has a session, or an earlier session of that name still holds one of the tasks.
pub(super) async fn remove_unused(supervisor: &Supervisor) -> Result<(), Error> {
    remove_unless(supervisor, PREFIX, async |agent_and_name, tasks: Tasks| {
        let (agent, name) = agent_and_name.split_once('/').unwrap_or_default();
        let name: String = serde_json::from_str(name).unwrap_or_default();
        let sessions: BTreeSet<_> = tasks.keyed.iter().filter_map(|(_, session, _)| *session).collect();
        for session in sessions {
            if session_exists(supervisor, session).await? {
                return Ok(true);
            }
        }
        Ok(supervisor.named(agent, &name).await?.is_some())
    })
    .await
}
