//! One run of a program, from its start to its answer.

use std::path::PathBuf;

use tokio::process::Command;

use super::Outside;
use super::dialect::{Dialect, News};
use super::process::{Process, Step};
use crate::sandbox::environment::trusted_program;
use crate::tools::Workspace;
use crate::{Assignment, BoxError, Money, Usage};

const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_ID_BYTES: usize = 512;
const MAX_CAUSE_BYTES: usize = 2_000;

pub(super) enum Fault {
    /// It failed before it had a session open, as it does when the one to resume is lost.
    Unopened(BoxError),
    Other(BoxError),
}

impl From<BoxError> for Fault {
    fn from(cause: BoxError) -> Self {
        Self::Other(cause)
    }
}

impl From<Fault> for BoxError {
    fn from((Fault::Unopened(cause) | Fault::Other(cause)): Fault) -> Self {
        cause
    }
}

struct Run<'a> {
    outside: &'a Outside,
    assignment: &'a Assignment,
    dialect: Box<dyn Dialect>,
    process: Process,
    is_open: bool,
    kept: Option<String>,
    answer: String,
    failure: Option<String>,
}

pub(super) async fn once(
    outside: &Outside,
    assignment: &Assignment,
    resumed: Option<&str>,
) -> Result<String, Fault> {
    let stopped = || Fault::Other("it was stopped".into());
    let mut run = tokio::select! {
        biased;
        () = assignment.cancelled() => return Err(stopped()),
        run = Run::start(outside, assignment, resumed) => run?,
    };
    let ended = tokio::select! {
        biased;
        () = assignment.cancelled() => Err(stopped()),
        ended = run.follow() => ended,
    };
    run.process.stop().await;
    ended
}

impl<'a> Run<'a> {
    async fn start(
        outside: &'a Outside,
        assignment: &'a Assignment,
        resumed: Option<&str>,
    ) -> Result<Self, BoxError> {
        let (name, first) =
            outside.command.split_first().ok_or("the outside agent has an empty `command`")?;
        let folder = assignment.session().settings.get(Workspace::SETTING);
        let folder = folder.map_or_else(|| outside.folder.clone(), PathBuf::from);
        let message = if resumed.is_some() { assignment.message().into() } else { assignment.transcript() };

        let (mut dialect, own) = (outside.dialect(resumed), outside.arguments.clone());
        let (program, prompt) = (name.clone(), assignment.prompt().to_owned());
        let prepare = move || -> Result<_, BoxError> {
            let call = dialect.call(&own, &prompt, &message)?;
            Ok((dialect, call, command_in(folder, &program)?))
        };
        let unstarted = |cause: BoxError| format!("`{name}` could not be started: {cause}");
        let (dialect, call, mut command) = tokio::task::spawn_blocking(prepare).await?.map_err(unstarted)?;
        command.args(first).args(call.arguments).env_clear().envs(outside.environment());
        let process = Process::start(command, call.input).await.map_err(|cause| unstarted(cause.into()))?;
        let (is_open, kept, answer, failure) = Default::default();
        Ok(Self { outside, assignment, dialect, process, is_open, kept, answer, failure })
    }

    async fn follow(&mut self) -> Result<String, Fault> {
        let status = loop {
            match self.process.next(self.outside.silence).await.map_err(|fault| self.blame(fault))? {
                Step::Line(line) => {
                    for news in self.dialect.read(&line) {
                        self.hear(news).await?;
                    }
                }
                Step::Exit(status) => break status,
            }
        };
        let fault = match &self.failure {
            Some(cause) => self.blame(format!("failed: {}", shortened(cause))),
            None if !status.success() => self.blame(format!("failed ({status})")),
            None if self.answer.trim().is_empty() => return Err(self.blame("ended with no answer").into()),
            None => return Ok(self.answer.trim().into()),
        };
        Err(if self.is_open { Fault::Other(fault) } else { Fault::Unopened(fault) })
    }

    async fn hear(&mut self, news: News) -> Result<(), BoxError> {
        match news {
            News::Opened => self.is_open = true,
            News::Kept(id) => self.keep(id).await?,
            News::Text(text) => self.assignment.stream_text(&text),
            News::Used(usage, cost) => self.charge(usage, cost).await?,
            News::Answer(answer) => (self.answer, self.failure) = (answer, None),
            News::MoreAnswer(more) => self.answer += &more,
            News::Failed(cause) => self.failure = Some(cause),
        }
        if self.answer.len() > MAX_ANSWER_BYTES {
            return Err(
                self.blame(format!("gave an answer that is over the limit of {MAX_ANSWER_BYTES} bytes"))
            );
        }
        Ok(())
    }

    async fn keep(&mut self, id: String) -> Result<(), BoxError> {
        // It will be an argument, and must not pass for an option.
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || id.starts_with('-') || id.contains(char::is_control) {
            return Err(self.blame(format!("gave a session id that cannot be used: {:?}", shortened(&id))));
        }
        if self.kept.as_ref() != Some(&id) {
            self.assignment.began(&id).await;
            self.kept = Some(id);
        }
        Ok(())
    }

    async fn charge(&mut self, usage: Usage, reported: Option<Money>) -> Result<(), BoxError> {
        let cost = self.outside.price.map(|price| price.of(usage)).or(reported);
        if usage == Usage::default() && cost.unwrap_or_default() == Money::default() {
            return Ok(());
        }
        self.assignment.charge(usage, cost).await
    }

    fn blame(&self, fault: impl std::fmt::Display) -> BoxError {
        let name = self.outside.command.first().map_or("", String::as_str);
        match self.process.complaints().as_str() {
            "" => format!("`{name}` {fault}").into(),
            complaints => format!("`{name}` {fault}\nIts stderr: {complaints}").into(),
        }
    }
}

/// It may block.
fn command_in(folder: PathBuf, program: &str) -> Result<Command, BoxError> {
    if !folder.is_dir() {
        return Err(format!("the workspace {} is not a folder", folder.display()).into());
    }
    let mut command = Command::new(match program.contains('/') {
        true => std::path::absolute(program)?,
        false => trusted_program(program, &folder).map_err(|cause| {
            format!("{cause} outside the workspace; install it, or give its path as `command`")
        })?,
    });
    command.current_dir(folder);
    Ok(command)
}

/// It is cut between words, since half a key would not be redacted.
fn shortened(text: &str) -> String {
    if text.len() <= MAX_CAUSE_BYTES {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(MAX_CAUSE_BYTES)];
    format!("{}…", head.trim_end_matches(|c: char| !c.is_whitespace()))
}
