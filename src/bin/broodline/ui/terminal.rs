//! All output goes through here. Text from models and tools cannot move the cursor or change the terminal, and nothing is
//! printed into the live tree.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use broodline::app::{App, Instance, Warning};
use broodline::config::Config;
use broodline::limits::MAX_TEXT_BYTES;
use broodline::report::wording::escape_controls;
use console::Term;
use parking_lot::Mutex;

use crate::error::{CliError, FAILED, INTERRUPTED, USAGE};

static SCREEN: Mutex<Screen> = Mutex::new(Screen { drawn: 0, held: None });

struct Screen {
    /// The lines of the live tree that are now at the foot of stderr.
    drawn: usize,
    /// The messages that are held back while a question is open.
    held: Option<Vec<String>>,
}

impl Screen {
    fn erase(&mut self) {
        let drawn = std::mem::take(&mut self.drawn);
        if drawn > 0 {
            let _ = Term::stderr().clear_last_lines(drawn);
        }
    }
}

/// Prints each warning on stderr.
pub(crate) fn warn(warnings: &[Warning]) {
    for warning in warnings {
        eprint(&format!("{}{warning}", if warning.is_informational() { "" } else { "warning: " }));
    }
}

/// Starts an instance, and prints its warnings.
pub(crate) async fn start(app: &App, config: Config) -> Result<Instance, CliError> {
    let instance = app.instance(config).start().await?;
    warn(instance.warnings());
    Ok(instance)
}

/// Prints a line on stdout: exactly as it is into a pipe or a file.
pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if !stdout.is_terminal() {
        return writeln!(stdout, "{text}");
    }
    SCREEN.lock().erase();
    writeln!(stdout, "{}", escape_controls(text))
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(&serde_json::to_string(value)?)
}

/// Prints a line on stderr.
pub(crate) fn eprint(text: &str) {
    let mut screen = SCREEN.lock();
    screen.erase();
    match &mut screen.held {
        Some(held) => held.push(text.into()),
        None => drop(io::stderr().write_all((escape_controls(text) + "\n").as_bytes())),
    }
}

/// Prints an error, and returns its exit code.
pub(crate) fn report(error: CliError) -> ExitCode {
    let code = error.exit_code();
    match code {
        FAILED | USAGE => eprint(&format!("error: {error}")),
        INTERRUPTED => eprint(&error.to_string()),
        _ => {}
    }
    ExitCode::from(code)
}

pub(crate) fn can_draw() -> bool {
    io::stderr().is_terminal() && !console::is_dumb()
}

/// Replaces the live tree with what `lines` gives for the height there is.
pub(crate) fn draw(lines: impl FnOnce(usize) -> Vec<String>) {
    let mut screen = SCREEN.lock();
    if screen.held.is_some() {
        return;
    }
    let terminal = Term::buffered_stderr();
    let (height, width) = terminal.size();
    let lines = lines(usize::from(height).saturating_sub(2).max(2));
    let _ = terminal.clear_last_lines(screen.drawn);
    for line in &lines {
        let _ = terminal.write_line(&console::truncate_str(line, usize::from(width).saturating_sub(1), "…"));
    }
    let _ = terminal.flush();
    screen.drawn = lines.len();
}

/// Leaves the live tree where it is, as ordinary output.
pub(crate) fn leave_drawn() {
    SCREEN.lock().drawn = 0;
}

/// A question on stderr. Nothing else is printed there until it is dropped.
pub(crate) struct Question(());

impl Question {
    pub(crate) fn ask(text: &str) -> Self {
        let mut screen = SCREEN.lock();
        screen.erase();
        screen.held = Some(Vec::new());
        let _ = write!(io::stderr(), "{}", escape_controls(text));
        Self(())
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        close_question();
    }
}

/// Prints what an open question has kept back.
pub(crate) fn close_question() {
    let held = SCREEN.lock().held.take();
    if let Some(held) = held {
        eprint("");
        held.iter().for_each(|text| eprint(text));
    }
}

/// Returns the argument, or the text on stdin if the argument is `-`.
pub(crate) fn text_or_stdin(argument: String, what: &'static str) -> Result<String, CliError> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_TEXT_BYTES {
        let advice = "put it in a file for the agent to read";
        return Err(CliError::Usage(format!(
            "the {what} is over the limit of {MAX_TEXT_BYTES} bytes; {advice}"
        )));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| CliError::Usage(format!("the {what} on stdin is not UTF-8; save it as UTF-8")))?;
    Ok(broodline::text::decode(&text).text.replace("\r\n", "\n").trim().into())
}

/// Runs work that prints on a thread of its own, so that output which nobody reads holds up neither Ctrl-C nor an agent.
pub(crate) async fn on_output_thread<T: Default + Send + 'static>(
    work: impl Future<Output = Result<T, CliError>> + Send + 'static,
) -> Result<T, CliError> {
    let (_until_dropped, dropped) = tokio::sync::oneshot::channel::<()>();
    let shown = async move {
        tokio::select! {
            biased;
            _ = dropped => Ok(T::default()),
            shown = work => shown,
        }
    };
    let thread = tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(shown));
    thread.await.map_err(|error| CliError::Failed(error.to_string()))?
}
