use broodline::tools::Approver;
use broodline::{BoxError, ToolContext, async_trait};

use super::{questions, terminal};

const NO_TERMINAL: &str = "The command was not run: commands need approval, and there is no terminal to ask at. \
    To run them unasked, the user can set `[exec] ask = \"never\"` in broodline.toml.";

/// Asks the user before each command, one question at a time.
#[derive(Clone)]
pub(super) struct AskAtTerminal;

#[async_trait]
impl Approver for AskAtTerminal {
    async fn approve(&self, command: &str, cx: &ToolContext) -> Result<(), BoxError> {
        if !questions::can_ask() {
            static TOLD: std::sync::Once = std::sync::Once::new();
            let tell =
                || terminal::note("A command was refused: there is no terminal to ask at. See `[exec] ask`.");
            TOLD.call_once(|| drop(tokio::task::spawn_blocking(tell)));
            return Err(NO_TERMINAL.into());
        }
        let (session, command) = (cx.session(), command.replace('\n', "\n    "));
        let typed = questions::ask(format!(
            "{} ({}) wants to run, without a sandbox:\n    {command}\nRun it? [y/N] ",
            session.title(),
            session.id.short()
        ));
        match typed.await.map(|answer| answer.trim().to_lowercase()).as_deref() {
            Some("y" | "yes") => Ok(()),
            _ => Err("The command was not run: the user said no.".into()),
        }
    }
}
