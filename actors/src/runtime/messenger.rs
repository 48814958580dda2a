//! Mail from outside a session's own commits: from people, embedders and the kernel's tools.

use std::sync::Arc;

use futures_util::future::join_all;

use super::journal::Sequel;
use super::{Runtime, encode_post, refused, with_swap};
use crate::catalog::SpawnOptions;
use crate::limits::check_text;
use crate::machine::{Mail, TaskConfig};
use crate::store::{Ack, NoteSwap, Query, Write};
use crate::{EndReason, Error, Row, SessionId, Spec, Status};

impl Runtime {
    /// Stores mail, and gives its id. Once this returns, it will take effect whatever becomes of this process.
    pub(crate) async fn post(&self, to: &Spec, mail: Mail) -> Result<u64, Error> {
        self.post_with(to, mail, None).await
    }

    pub(crate) async fn post_with(
        &self,
        to: &Spec,
        mut mail: Mail,
        swap: Option<NoteSwap>,
    ) -> Result<u64, Error> {
        if let Mail::Message { text, .. }
        | Mail::Answer { text }
        | Mail::Steer { text }
        | Mail::Retry { text: Some(text), .. } = &mut mail
        {
            check_text("message", text)?;
            self.catalog.secrets.redact(text);
        }
        match mail {
            Mail::Message { .. } | Mail::Compact if to.is_worker => {
                return Err(Error::Invalid(format!(
                    "{} is a worker, which has no conversation; steer it",
                    to.key
                )));
            }
            Mail::Message { .. } | Mail::Steer { .. } if to.stays_open => self.check_room(to).await?,
            Mail::Retry { .. } => self.check_room(to).await?,
            _ => {}
        }
        self.store_mail(to, mail, swap).await
    }

    pub(super) async fn store_mail(
        &self,
        to: &Spec,
        mail: Mail,
        swap: Option<NoteSwap>,
    ) -> Result<u64, Error> {
        let write = with_swap(Write::Post(encode_post(to.id, &mail)?), swap);
        match self.submit_from_outside(write, Sequel::Post { tree: to.tree, mail: Arc::new(mail) }).await? {
            Ok(Ack::Posted(posted)) => Ok(posted.id),
            Ok(_) => Err(self.why_stopped()),
            Err(refusal) => Err(refused(refusal, to)),
        }
    }

    /// Gives how many were in time.
    pub(crate) async fn kill_children(&self, parent: SessionId) -> Result<usize, Error> {
        let children = self.store.rows(Query::Children(parent)).await?;
        let live = children.iter().filter(|child| child.status != Status::Ended);
        let results = join_all(live.map(|child| self.post(&child.spec, Mail::Kill(EndReason::Killed)))).await;
        let in_time = results.into_iter().filter(|result| !matches!(result, Err(Error::TooLate { .. })));
        in_time.map(|result| result.map(|_| 1)).sum()
    }

    /// Waking a settled session, and with it each settled ancestor, must not pass `max_children`.
    async fn check_room(&self, spec: &Spec) -> Result<(), Error> {
        let (mut woken, mut parent) = (spec.id, spec.parent);
        while let Some(id) = parent {
            let siblings = self.store.rows(Query::Children(id)).await?;
            let (live, settled): (Vec<_>, Vec<_>) = siblings.iter().partition(|row| !row.status.is_settled());
            if !settled.iter().any(|row| row.spec.id == woken) {
                break;
            }
            if live.len() >= self.catalog.limits.max_children as usize {
                return Err(self.catalog.limits.too_many_children());
            }
            (woken, parent) = (id, self.row(id).await?.spec.parent);
        }
        Ok(())
    }

    /// Has a settled session go on with its task, under terms that may give it more.
    pub(crate) async fn retry(
        &self,
        row: Row,
        text: Option<String>,
        terms: SpawnOptions,
    ) -> Result<u64, Error> {
        let Row { mut spec, progress, .. } = row;
        if progress.outcome.is_some_and(|outcome| outcome.end_reason == EndReason::SessionReset) {
            return Err(Error::Invalid(format!("{} was reset, and cannot be continued", spec.key)));
        }
        self.amend_task(&mut spec, terms)?;
        self.post(&spec, Mail::Retry { text, config: TaskConfig::of(&spec) }).await
    }

    pub(crate) async fn switch_model(&self, mut spec: Spec, model: String) -> Result<u64, Error> {
        if spec.is_worker || self.catalog.outside(&spec).is_some() {
            return Err(Error::Invalid(format!("{} has no model that can be switched", spec.key)));
        }
        self.amend_task(&mut spec, SpawnOptions { model: Some(model), ..SpawnOptions::default() })?;
        self.check_room(&spec).await?;
        self.post(&spec, Mail::Switch { model: spec.model.clone() }).await
    }

    /// Keeps what the answer is held to.
    fn amend_task(&self, spec: &mut Spec, terms: SpawnOptions) -> Result<(), Error> {
        let (output_schema, check) = (spec.output_schema.take(), spec.check.take());
        self.catalog.apply_overrides(
            spec,
            &SpawnOptions { output_schema, check, is_attended: spec.is_attended, ..terms },
        )
    }
}
