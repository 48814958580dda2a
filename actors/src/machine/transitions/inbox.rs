//! Moves mail into the history: the task, messages, steers, and children's announcements and questions.

use crate::catalog::Attachments;
use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::failover::ASSUMED_WINDOW;
use crate::machine::state::LastMessage;
use crate::machine::{Mail, Record, TaskConfig};
use crate::store::MailKind;
use crate::types::message::BYTES_PER_TOKEN;
use crate::{Spec, Status, WaitReason};

/// Each child's result keeps at least this many bytes, however many results there are.
const MIN_EXCERPT_BYTES: usize = 500;
const MAX_EXCERPT_BYTES: usize = 100_000;

impl DecisionBuilder<'_> {
    /// Applies the latest steer, and discards the messages and steers before it. The calls that were in
    /// flight have been aborted by now.
    pub(crate) fn steer(&mut self) -> Flow {
        self.pending = None;
        self.deliver_task();
        self.cancel_calls("a steer");
        let latest = self.inbox.last_id(MailKind::Steer).unwrap_or_default();
        for (id, mail) in self.inbox.of(&[MailKind::Message, MailKind::Steer]) {
            match &*mail {
                Mail::Steer { text } if id == latest => {
                    self.consume(id, Record::Steered { text: text.clone(), receipt: id })
                }
                _ if id < latest => self.discard(id, &mail, false),
                _ => {}
            }
        }
        if self.state.status == Status::Waiting {
            self.record(Record::Queued);
        }
        Flow::Continue
    }

    /// Adds the task and its attachments to the history, unless that has been done.
    pub(crate) fn deliver_task(&mut self) {
        if self.state.last != LastMessage::Nothing {
            return;
        }
        let Attachments { text, images, fork } =
            match self.inbox.first(MailKind::Attachments).map(|(_, mail)| Mail::clone(&mail)) {
                Some(Mail::Attachments(attachments)) => attachments,
                _ => Attachments::default(),
            };
        self.remove_all_mail(&[MailKind::Attachments]);
        if let Some(fork) = fork {
            self.record(Record::Forked(fork));
        }
        let task = self.spec.task.clone() + &text;
        let text = if self.spec.is_worker { task } else { self.spec.brief(&task) };
        self.record(Record::Received { text, images, receipt: None, trigger: self.spec.trigger.clone() });
    }

    /// Moves mail of these kinds into the history.
    pub(crate) fn read_mail(&mut self, kinds: &[MailKind]) {
        let allowance = self.result_allowance();
        for (id, mail) in self.inbox.of(kinds) {
            let record = match Mail::clone(&mail) {
                Mail::Message { text, images, config } => {
                    let text = if config.is_some() { self.spec.brief(&text) } else { text };
                    let trigger = config.and_then(|config| config.trigger);
                    Record::Received { text, images, receipt: Some(id), trigger }
                }
                Mail::Announcement(announcement) => {
                    let is_longer =
                        |bytes: &usize| announcement.shown(None).is_some_and(|result| result.len() > *bytes);
                    Record::Announced { excerpt: allowance.filter(is_longer), announcement }
                }
                Mail::Question { child, label, question } => Record::QuestionHeard { child, label, question },
                _ => continue,
            };
            self.consume(id, record);
        }
    }

    /// The size limit for each unread result, or `None` if all of them fit.
    ///
    /// Results get half of the free context window. It is divided equally among them and the children that
    /// are still working, and a short result leaves its unused share to the others.
    fn result_allowance(&self) -> Option<usize> {
        let results = self.inbox.announcements().filter_map(|announcement| announcement.shown(None));
        let mut lengths: Vec<_> = results.map(str::len).collect();
        if self.spec.is_worker || lengths.iter().all(|length| *length <= MIN_EXCERPT_BYTES) {
            return None;
        }
        lengths.sort_unstable();
        let model = self.env.catalog.model(&self.spec, &self.spec.model).ok();
        let window = model.and_then(|model| model.context_window()).unwrap_or(ASSUMED_WINDOW);
        let free = usize::try_from(window.saturating_sub(self.estimate())).unwrap_or(usize::MAX);
        let mut room = (free / 2).saturating_mul(BYTES_PER_TOKEN);
        let mut sharers = lengths.len() + self.live_children();
        for length in lengths {
            let share = (room / sharers).clamp(MIN_EXCERPT_BYTES, MAX_EXCERPT_BYTES);
            if length > share {
                return Some(share);
            }
            room = room.saturating_sub(length);
            sharers -= 1;
        }
        None
    }

    /// Adopts the config that unread mail carries. This must happen before the deadline is computed from it.
    pub(crate) fn reconfigure(&mut self) {
        let Some(mut config) = self.inbox.latest_config() else { return };
        // The mail may predate the worktree and the guard hooks, whose settings must be kept.
        config.settings.extend(self.state.worktree_settings.clone());
        if let Some(setup) = &self.state.task.prompt_setup {
            config.settings.extend(setup.settings.clone());
            config.model = setup.model.clone().unwrap_or(config.model);
        }
        if config != TaskConfig::of(&self.spec) {
            self.record(Record::Reconfigured(config));
        }
    }

    /// A model switch waits until unread tasks have been read, because they name the model that the session
    /// had when they were sent.
    pub(crate) fn switch_model(&mut self) -> Option<Flow> {
        let (id, mail) =
            self.inbox.first(MailKind::Switch).filter(|_| self.inbox.latest_config().is_none())?;
        let Mail::Switch { model } = Mail::clone(&mail) else { return None };
        let mut spec = Spec::clone(&self.spec);
        spec.switch_model(model);
        self.consume(id, Record::Reconfigured(TaskConfig::of(&spec)));
        if self.state.progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Cooldown) {
            self.record(Record::Queued);
        }
        Some(Flow::Continue)
    }

    /// Removes a message or a steer that the model will never see. Its text is kept in the log.
    pub(crate) fn discard(&mut self, receipt: u64, mail: &Mail, too_late: bool) {
        let record = match Mail::clone(mail) {
            Mail::Message { text, .. } | Mail::Answer { text, .. } => {
                Record::Cleared { text, receipt, too_late, refusal: None }
            }
            Mail::Steer { text } => Record::Superseded { text, receipt, too_late },
            Mail::Stop => return self.remove_mail(receipt),
            _ => return,
        };
        self.consume(receipt, record);
    }
}
