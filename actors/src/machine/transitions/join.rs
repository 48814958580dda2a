//! `sessions_yield`: waiting for all, any or some of the children, without a slot or a model call.

use std::collections::HashSet;
use std::time::Duration;

use crate::catalog::builtin::{Until, YieldArguments, seconds};
use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::state::{OpenCall, Stage};
use crate::machine::{Mail, Record};
use crate::store::MailKind;
use crate::{Arguments, BoxError, EndReason, Timestamp, ToolCall, Wait, WaitReason};

impl DecisionBuilder<'_> {
    pub(crate) fn run_yield(&mut self, OpenCall { call, stage, .. }: &OpenCall) -> Flow {
        let since = match stage {
            Stage::Started { at, .. } => *at,
            Stage::Pending => {
                self.start_call(call, true);
                self.env.now
            }
        };
        match self.join(call, since) {
            Ok(Join::Over(summary)) => self.finish_call(call, Ok(summary)),
            Ok(Join::WaitUntil(until)) => {
                self.release_askers();
                return self.wait(Wait { reason: WaitReason::Children, until });
            }
            Err(error) => self.finish_call(call, Err(error.to_string())),
        }
        Flow::Continue
    }

    fn join(&mut self, call: &ToolCall, since: Timestamp) -> Result<Join, BoxError> {
        let YieldArguments { until, timeout_seconds, kill_rest } = Arguments(&call.arguments).parse()?;
        let timeout = seconds("timeoutSeconds", timeout_seconds)?.map(|span: Duration| since + span);
        let (ended, live) = (self.inbox.count(MailKind::Announcement), self.live_children());
        let kill_rest = kill_rest.unwrap_or_default();
        let has_timed_out = timeout.is_some_and(|at| at <= self.env.now);
        // In a race, a failure is no reason to kill those that may yet succeed.
        let results = || {
            if kill_rest {
                self.inbox.announcements().filter(|heard| heard.outcome.is_complete()).count()
            } else {
                ended
            }
        };
        let has_enough = matches!(until, Until::Results(wanted) if results() >= wanted);
        let is_called_away = self.inbox.has(MailKind::Message)
            || self.inbox.has(MailKind::Question)
            || self.time_warning().is_some();

        if live > 0 && !self.state.task.has_dismissed && kill_rest && (has_enough || has_timed_out) {
            self.dismiss();
        }
        Ok(match self.state.task.has_dismissed {
            true if live > 0 => Join::WaitUntil(None),
            true => {
                let note = if has_timed_out && !has_enough { "The wait timed out. " } else { "" };
                Join::Over(format!(
                    "{note}{ended} subagent(s) ended, the last of them killed. Any results follow."
                ))
            }
            false if live == 0 || has_enough || has_timed_out || is_called_away => {
                let note = if has_timed_out && live > 0 { "The wait timed out. " } else { "" };
                Join::Over(format!(
                    "{note}{ended} subagent(s) ended and {live} still running. Any results follow."
                ))
            }
            false => Join::WaitUntil(timeout),
        })
    }

    fn dismiss(&mut self) {
        let done: HashSet<_> = self.inbox.announcements().map(|heard| heard.child).collect();
        for child in self.state.children.owing().filter(|child| !done.contains(child)).collect::<Vec<_>>() {
            self.post(child, Mail::Kill(EndReason::Killed));
        }
        self.record(Record::Dismissed);
    }
}

enum Join {
    Over(String),
    WaitUntil(Option<Timestamp>),
}
