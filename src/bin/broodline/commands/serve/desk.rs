//! What `serve` prints. Nothing that runs waits for the output.

use broodline::schedule::{Report, RunStatus, Zone};
use broodline::{Outcome, Permission, Spec};
use tokio::sync::mpsc;

use crate::commands::approvals;
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

/// If so many lines wait for a reader, further ones are dropped. All that they say is in the store.
const MAX_WAITING_LINES: usize = 50_000;

enum Line {
    Result(String),
    Note(String),
    End,
}

#[derive(Clone)]
pub(super) struct Desk {
    places: Places,
    lines: mpsc::Sender<Line>,
}

pub(super) struct Printing(mpsc::Receiver<Line>);

impl Printing {
    pub(super) async fn print(mut self) -> Result<(), Stop> {
        while let Some(line) = self.0.recv().await {
            match line {
                Line::Result(text) => terminal::print(text.trim_end())?,
                Line::Note(text) => terminal::note(&text),
                Line::End => break,
            }
        }
        Ok(())
    }
}

impl Desk {
    pub(super) fn new(places: &Places) -> (Self, Printing) {
        let (lines, printing) = mpsc::channel(MAX_WAITING_LINES);
        (Self { places: places.clone(), lines }, Printing(printing))
    }

    pub(super) async fn close(self) {
        let _ = self.lines.send(Line::End).await;
    }

    pub(super) fn note(&self, text: String) {
        let _ = self.lines.try_send(Line::Note(text));
    }

    fn result(&self, heading: String, text: String) {
        self.note(heading);
        let _ = self.lines.try_send(Line::Result(text));
    }

    pub(super) fn report(&self, report: Report) {
        if let Report::Ended { name, run, .. } = report {
            let session = run.session.map(|id| format!(" ({})", id.short())).unwrap_or_default();
            let heading = format!("{} {name}{session}", Zone::local().show(run.ended_at));
            match run.status {
                RunStatus::Ok => self.result(format!("{heading}:"), run.text),
                RunStatus::Error => self.note(format!("{heading} failed: {}", run.text)),
                _ => {}
            }
        }
    }

    pub(super) fn outcome(&self, root: &Spec, outcome: &Outcome) {
        let heading = format!("{} ({})", root.title(), root.id.short());
        match outcome.is_complete() {
            true => self.result(format!("{heading}:"), outcome.result.clone().unwrap_or_default()),
            false => self.note(format!("{heading} ended as {outcome}")),
        }
    }

    pub(super) fn approval(&self, session: &Spec, number: u32, permission: &Permission) {
        self.note(approvals::advice(&self.places, session, number, permission));
    }

    pub(super) fn question(&self, root: &Spec, question: &str) {
        let answer = self.places.command(&format!("answer {} ANSWER", root.id.short()));
        self.note(format!("An agent asks:\n    {}\n`{answer}` answers.", question.replace('\n', "\n    ")));
    }
}
