//! What `serve` prints. Nothing that runs waits for the output.

use broodline::app::{App, Error, Notice};
use broodline::schedule::{Report, RunStatus, Zone};
use tokio::sync::mpsc;

use crate::error::CliError;
use crate::ui::terminal;

/// If this many lines wait for a reader, further ones are dropped. All that they say is in the store.
const MAX_WAITING_LINES: usize = 50_000;

enum Line {
    Result(String),
    Message(String),
    End,
}

#[derive(Clone)]
pub(super) struct Printer {
    app: App,
    lines: mpsc::Sender<Line>,
}

pub(super) struct PrintQueue(mpsc::Receiver<Line>);

impl PrintQueue {
    pub(super) async fn print(mut self) -> Result<(), CliError> {
        while let Some(line) = self.0.recv().await {
            match line {
                Line::Result(text) => terminal::print(text.trim_end())?,
                Line::Message(text) => terminal::eprint(&text),
                Line::End => break,
            }
        }
        Ok(())
    }
}

impl Printer {
    pub(super) fn new(app: &App) -> (Self, PrintQueue) {
        let (lines, queue) = mpsc::channel(MAX_WAITING_LINES);
        (Self { app: app.clone(), lines }, PrintQueue(queue))
    }

    pub(super) async fn close(self) {
        let _ = self.lines.send(Line::End).await;
    }

    pub(super) fn print(&self, notice: Notice<'_>) {
        match notice {
            Notice::Warning(warning) => self.eprint(format!("warning: {warning}")),
            Notice::Serving { jobs, other_jobs, has_heartbeat } => {
                let heartbeat = if has_heartbeat { "the heartbeat" } else { "no heartbeat" };
                self.eprint(format!("Serving {jobs} job(s) and {heartbeat}."));
                if other_jobs > 0 {
                    self.eprint(format!(
                        "{other_jobs} job(s) here belong to other configs, and are left alone."
                    ));
                }
            }
            Notice::Job(Report::Ended { name, run, .. }) => {
                let session = run.session.map(|id| format!(" ({})", id.short())).unwrap_or_default();
                let heading = format!("{} {name}{session}", Zone::local().show(run.ended_at));
                match run.status {
                    RunStatus::Ok => self.result(format!("{heading}:"), run.text.clone()),
                    RunStatus::Error => self.eprint(format!("{heading} failed: {}", run.text)),
                    _ => {}
                }
            }
            Notice::Finished { root, outcome } => {
                let heading = format!("{} ({})", root.title(), root.id.short());
                if outcome.is_complete() {
                    self.result(format!("{heading}:"), outcome.result.clone().unwrap_or_default());
                } else {
                    self.eprint(format!("{heading} ended as {outcome}"));
                }
            }
            Notice::ApprovalAsked { session, number, permission } => {
                self.eprint(self.app.approval_hint(session, number, permission));
            }
            Notice::Asked { root, question } => {
                let answer = self.app.command_line(&format!("answer {} ANSWER", root.id.short()));
                self.eprint(format!(
                    "An agent asks:\n    {}\n`{answer}` answers.",
                    question.replace('\n', "\n    ")
                ));
            }
            Notice::NotAdopted(error @ Error::ModelUnreachable { .. }) => {
                self.eprint(format!("warning: {error}"))
            }
            Notice::NotAdopted(error) => self.eprint(format!("warning: a tree is left unfinished: {error}")),
            Notice::SweepFailed(error) => self.eprint(format!("warning: {error}")),
            _ => {}
        }
    }

    fn eprint(&self, text: String) {
        let _ = self.lines.try_send(Line::Message(text));
    }

    fn result(&self, heading: String, text: String) {
        self.eprint(heading);
        let _ = self.lines.try_send(Line::Result(text));
    }
}
