//! What a sender is told of their session: its answers, its requests for approval, and that it is used up.

use super::step::Step;
use super::{Progress, Thread};
use crate::gateway::channels::directives::Content;
use crate::gateway::refusal::excerpt;
use crate::limits::tells_of_last_agent;
use crate::{Approval, EndReason, Error, EventKind, FailureKind, Outcome, Row, ToolStatus};

const SPENT: &str = "This conversation has reached its limit. The next message begins a new one.";

/// Messages for the outbox, with their ids.
pub(super) type News = Vec<(String, Content)>;

impl Step<'_> {
    /// A session also goes idle again after a compaction, with the answer that it had. That is no news.
    pub(super) async fn answers(
        &self,
        row: &Row,
        progress: &mut Progress,
        current: Option<&str>,
    ) -> Result<News, Error> {
        let mut news = News::new();
        let (id, session) = (row.spec.id, self.engine.supervisor.handle(row.clone()));
        let mut told = if let Thread::At(_, seq) = progress.thread { seq } else { 0 };
        let (mut read, mut has_worked, mut is_out_of_agents) = (told, told == 0, false);
        while read < row.seq
            && let events = session.log_after(read, 100).await?
            && !events.is_empty()
        {
            for event in events {
                read = event.seq.unwrap_or(read);
                match event.kind {
                    EventKind::Reopened { .. } | EventKind::MessageStart { .. } => has_worked = true,
                    EventKind::ToolEnd { name, status: ToolStatus::Error, output, .. } => {
                        is_out_of_agents |= name == "sessions_spawn" && tells_of_last_agent(&output);
                    }
                    EventKind::Idle(outcome) | EventKind::Ended(outcome) if has_worked => {
                        progress.is_spent = is_out_of_agents
                            || outcome.error.as_ref().is_some_and(|error| error.kind == FailureKind::Budget);
                        news.extend(
                            self.answer(outcome, current).map(|answer| (format!("{id}-{read}"), answer)),
                        );
                        if progress.is_spent {
                            news.push((format!("{id}-{read}-spent"), Content::plain(SPENT.into())));
                        }
                        (told, has_worked, is_out_of_agents) = (read, false, false);
                    }
                    EventKind::Idle(_) | EventKind::Ended(_) => told = read,
                    _ => {}
                }
            }
        }
        progress.thread = Thread::At(id, told);
        Ok(news)
    }

    fn answer(&self, outcome: Outcome, current: Option<&str>) -> Option<Content> {
        match outcome.end_reason {
            EndReason::Complete => Content::read(&outcome.result?, current),
            EndReason::Error if self.line.is_owner(self.party) => {
                Some(Content::plain(format!("That ended as {outcome}")))
            }
            EndReason::Error => Some(Content::plain("Sorry, that failed.".into())),
            _ => None,
        }
    }

    /// The requests for approval that the sender has not been told of.
    pub(super) async fn requests(&self, row: &Row, progress: &mut Progress) -> Result<News, Error> {
        let open = self.engine.supervisor.handle(row.clone()).approvals().await?;
        let name = |approval: &Approval| (approval.session, approval.number);
        let told = std::mem::replace(&mut progress.announced, open.iter().map(name).collect());
        let notice = |Approval { session, number, permission, .. }: &Approval| {
            let text = match self.line.is_owner(self.party) {
                // It is approved where it is shown whole.
                true => format!(
                    "I am waiting for approval to {}: {}\nAnswer on the page, or with `broodline approve {}`.",
                    permission.action,
                    excerpt(&permission.detail),
                    session.short()
                ),
                false => "I am waiting for the owner's approval.".into(),
            };
            (format!("{session}-approval-{number}"), Content::plain(text))
        };
        Ok(open.iter().filter(|it| !told.contains(&name(it))).map(notice).collect())
    }
}
