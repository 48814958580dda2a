//! Moving mail into the history: the task, messages, steers and what children have to say.

use crate::catalog::Attachments;
use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::failover::ASSUMED_WINDOW;
use crate::machine::state::LastMessage;
use crate::machine::{Mail, Record, TaskConfig};
use crate::store::MailKind;
use crate::{Spec, Status, WaitReason};

/// However many share the room, each result keeps so much.
const LEAST_EXCERPT_BYTES: usize = 500;
const LONGEST_EXCERPT_BYTES: usize = 100_000;

impl DecisionBuilder<'_> {
    /// Abort, clear, inject. The abort is over by now: nothing is in flight.
    pub(crate) fn steer(&mut self) -> Flow {
        self.pending = None;
        self.tell_task();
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

    pub(crate) fn tell_task(&mut self) {
        if self.state.last != LastMessage::Nothing {
            return;
        }
        let Attachments { text, images, fork } =
            match self.inbox.first(MailKind::Attachments).map(|(_, mail)| Mail::clone(&mail)) {
                Some(Mail::Attachments(attachments)) => attachments,
                _ => Attachments::default(),
            };
        self.drop_mail(&[MailKind::Attachments]);
        fork.into_iter().for_each(|fork| self.record(Record::Forked(fork)));
        let task = self.spec.task.clone() + &text;
        let text = if self.spec.is_worker { task } else { self.spec.brief(&task) };
        self.record(Record::Received { text, images, receipt: None, trigger: self.spec.trigger.clone() });
    }

    /// Moves mail of these kinds into the history.
    pub(crate) fn hear(&mut self, kinds: &[MailKind]) {
        let allowance = self.result_allowance();
        for (id, mail) in self.inbox.of(kinds) {
            let record = match Mail::clone(&mail) {
                Mail::Message { text, images, config } => {
                    let text = if config.is_some() { self.spec.brief(&text) } else { text };
                    Record::Received {
                        text,
                        images,
                        receipt: Some(id),
                        trigger: config.and_then(|config| config.trigger),
                    }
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

    /// The bytes that a result may take, if any that waits is longer. Results get half of what is free of the
    /// window, in equal parts with those still to come, and a short one leaves its part to the rest.
    fn result_allowance(&self) -> Option<usize> {
        let mut lengths: Vec<_> =
            self.inbox.announcements().filter_map(|heard| Some(heard.shown(None)?.len())).collect();
        if self.spec.is_worker || lengths.iter().all(|length| *length <= LEAST_EXCERPT_BYTES) {
            return None;
        }
        lengths.sort_unstable();
        let model = self.env.catalog.model(&self.spec, &self.spec.model).ok();
        let window = model.and_then(|model| model.context_window()).unwrap_or(ASSUMED_WINDOW);
        let free = usize::try_from(window.saturating_sub(self.estimate())).unwrap_or(usize::MAX);
        let (mut room, mut sharers) = ((free / 2).saturating_mul(3), lengths.len() + self.live_children());
        for length in lengths {
            let share = (room / sharers).clamp(LEAST_EXCERPT_BYTES, LONGEST_EXCERPT_BYTES);
            if length > share {
                return Some(share);
            }
            (room, sharers) = (room.saturating_sub(length), sharers - 1);
        }
        None
    }

    /// Takes on the model and settings that waiting mail brings, before a deadline is set by them.
    pub(crate) fn reconfigure(&mut self) {
        let Some(mut config) = self.inbox.latest_config() else { return };
        // The mail may be from before the worktree was made, or the guards had their say.
        config.settings.extend(self.state.worktree_settings.clone());
        if let Some(briefing) = &self.state.task.briefing {
            config.settings.extend(briefing.settings.clone());
            config.model = briefing.model.clone().unwrap_or(config.model);
        }
        if config != TaskConfig::of(&self.spec) {
            self.record(Record::Reconfigured(config));
        }
    }

    /// It waits for unread tasks, which name the model that the session had when they were sent.
    pub(crate) fn switch(&mut self) -> Option<Flow> {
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

    /// Uses up a message or steer that the model will never see. The log keeps its words.
    pub(crate) fn discard(&mut self, receipt: u64, mail: &Mail, too_late: bool) {
        let record = match Mail::clone(mail) {
            Mail::Message { text, .. } | Mail::Answer { text } => {
                Record::Cleared { text, receipt, too_late, refusal: None }
            }
            Mail::Steer { text } => Record::Superseded { text, receipt, too_late },
            Mail::Stop => return self.use_up(receipt),
            _ => return,
        };
        self.consume(receipt, record);
    }
}
