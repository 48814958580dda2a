use std::io::{self, IsTerminal};

use broodline::tools::Approver;
use broodline::{BoxError, ToolContext, async_trait};
use tokio::sync::{Mutex, mpsc};

use super::terminal::{self, Question};

const NO_TERMINAL: &str = "The command was not run: commands need approval, and there is no terminal to ask at. \
    To run them unasked, the user can set `[exec] ask = \"never\"` in broodline.toml.";

/// Asks the user before each command, one question at a time.
pub(super) struct AskAtTerminal;

/// One reader for the whole process, because a read of stdin cannot be cancelled.
static TYPED: Mutex<Option<mpsc::UnboundedReceiver<String>>> = Mutex::const_new(None);

#[async_trait]
impl Approver for AskAtTerminal {
    async fn approve(&self, command: &str, cx: &ToolContext) -> Result<(), BoxError> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            static TOLD: std::sync::Once = std::sync::Once::new();
            TOLD.call_once(|| {
                terminal::note("A command was refused: there is no terminal to ask at. See `[exec] ask`.")
            });
            return Err(NO_TERMINAL.into());
        }
        let mut typed = TYPED.lock().await;
        let typed = typed.get_or_insert_with(read_lines);
        // What was typed for a question that has been withdrawn must not answer this one.
        while typed.try_recv().is_ok() {}

        let (session, command) = (cx.session(), command.replace('\n', "\n    "));
        let _open = Question::ask(&format!(
            "{} ({}) wants to run, without a sandbox:\n    {command}\nRun it? [y/N] ",
            session.title(),
            session.id.short()
        ));
        match typed.recv().await.map(|answer| answer.trim().to_lowercase()).as_deref() {
            Some("y" | "yes") => Ok(()),
            _ => Err("The command was not run: the user said no.".into()),
        }
    }
}

fn read_lines() -> mpsc::UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}
