//! Works out what a peer is to be told of its session: answers, requests for approval, and that a limit was reached.

use super::channel::Content;
use super::conversation::{Conversation, Cursor, Progress, Unread};
use super::directives::parse_answer;
use crate::gateway::error::excerpt;
use crate::{Approval, EndReason, Error, EventKind, FailureKind, Handle, Outcome, Row};

const EXHAUSTED: &str = "This conversation has reached its limit. The next message begins a new one.";
const LOG_BATCH: usize = 100;

/// What a session has done since its conversation was last written.
#[derive(Default)]
pub(super) struct Replies {
    /// These are for the outbox. Their ids come from the log, so they are the same if it is read again.
    pub(super) messages: Vec<(String, Content)>,
    /// The conversation has come this far once the messages are posted.
    pub(super) progress: Progress,
    /// Only an owner is told the details of failures and approvals.
    is_for_owner: bool,
}

impl Replies {
    pub(super) async fn read(
        session: &Handle,
        row: &Row,
        conversation: &Conversation,
        is_for_owner: bool,
    ) -> Result<Self, Error> {
        let mut replies =
            Self { messages: Vec::new(), progress: conversation.progress.clone(), is_for_owner };
        replies.add_answers(session, row, conversation.current_message.as_deref()).await?;
        if row.status.is_settled() {
            replies.progress.unread = None;
            return Ok(replies);
        }
        replies.add_approvals(&session.approvals().await?);
        if let Some(Unread { after, .. }) = replies.progress.unread {
            let is_read = session.log_after(after, usize::MAX).await?.iter().any(|event| {
                matches!(event.kind, EventKind::Received { receipt: Some(_), .. } | EventKind::Cleared { .. })
            });
            if is_read {
                replies.progress.unread = None;
            }
        }
        Ok(replies)
    }

    async fn add_answers(
        &mut self,
        session: &Handle,
        row: &Row,
        current_message: Option<&str>,
    ) -> Result<(), Error> {
        let id = row.spec.id;
        let mut answered = if let Cursor::At(_, seq) = self.progress.cursor { seq } else { 0 };
        let mut seq = answered;
        let mut has_worked = answered == 0;
        let mut is_out_of_agents = false;
        while seq < row.seq
            && let events = session.log_after(seq, LOG_BATCH).await?
            && !events.is_empty()
        {
            for event in events {
                seq = event.seq.unwrap_or(seq);
                match event.kind {
                    EventKind::Reopened { .. } | EventKind::MessageStart { .. } => has_worked = true,
                    EventKind::ToolEnd { out_of_agents: true, .. } => is_out_of_agents = true,
                    EventKind::Idle(outcome) | EventKind::Ended(outcome) if has_worked => {
                        self.progress.is_exhausted = is_out_of_agents
                            || outcome.error.as_ref().is_some_and(|error| error.kind == FailureKind::Budget);
                        if let Some(answer) = self.answer(outcome, current_message) {
                            self.messages.push((format!("{id}-{seq}"), answer));
                        }
                        if self.progress.is_exhausted {
                            self.messages.push((format!("{id}-{seq}-spent"), Content::plain(EXHAUSTED)));
                        }
                        answered = seq;
                        has_worked = false;
                        is_out_of_agents = false;
                    }
                    // After a compaction a session goes idle again with its old answer, which is not sent twice.
                    EventKind::Idle(_) | EventKind::Ended(_) => answered = seq,
                    _ => {}
                }
            }
        }
        self.progress.cursor = Cursor::At(id, answered);
        Ok(())
    }

    fn answer(&self, outcome: Outcome, current_message: Option<&str>) -> Option<Content> {
        match outcome.end_reason {
            EndReason::Complete => parse_answer(&outcome.result?, current_message),
            EndReason::Error if self.is_for_owner => Some(Content::plain(format!("That ended as {outcome}"))),
            EndReason::Error => Some(Content::plain("Sorry, that failed.")),
            _ => None,
        }
    }

    /// Announces the open requests that the peer has not been told of.
    fn add_approvals(&mut self, open: &[Approval]) {
        let open_ids = open.iter().map(|approval| (approval.session, approval.number)).collect();
        let announced = std::mem::replace(&mut self.progress.announced, open_ids);
        for Approval { session, number, permission, .. } in open {
            if announced.contains(&(*session, *number)) {
                continue;
            }
            let text = if self.is_for_owner {
                // A chat shows only an excerpt, so the request must be answered where it is shown whole.
                format!(
                    "I am waiting for approval to {}: {}\nAnswer on the dashboard, or with `broodline approve {}`.",
                    permission.action,
                    excerpt(&permission.detail),
                    session.short()
                )
            } else {
                "I am waiting for the owner's approval.".into()
            };
            self.messages.push((format!("{session}-approval-{number}"), Content::plain(text)));
        }
    }
}
