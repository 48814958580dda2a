//! Records what a file tool saw as an [input](ToolContext::record_input) of its call, and looks at it again later.
//!
//! Both go through the same checks of the path, so a file that has become hidden counts as changed.

use std::fs::File;
use std::sync::Arc;

use super::Workspace;
use crate::sandbox::SandboxFile;
use crate::tools::files::versions::{Version, digest, known_state};
use crate::tools::text::lookalikes::{Locate, explain_path};
use crate::{BoxError, Spec, ToolContext};

/// No later state equals this one.
pub(in crate::tools) const UNKNOWN_STATE: &str = "unknown";

/// What is at a path.
pub(in crate::tools) enum Content {
    File(File),
    /// The names in a directory, one on each line.
    Listing(String),
}

impl Workspace {
    /// Opens the path and runs `work` on a blocking thread, and records what was there, even if that was nothing. `work`
    /// is given the state that is recorded.
    pub(in crate::tools) async fn with_input<T: Send + 'static>(
        &self,
        cx: &ToolContext,
        path: String,
        work: impl FnOnce(&dyn SandboxFile, &Content, &str) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let caller = cx.clone();
        self.run_blocking(cx, move |locate| {
            let (target, content) =
                open(locate, &path).inspect_err(|error| caller.record_input(&path, state_of_error(error)))?;
            let read = || {
                let version = content.version()?;
                let state = match &content {
                    Content::File(file) => Version::of(file)?.state(file)?,
                    Content::Listing(names) => state_of_listing(names),
                };
                let result = work(target.as_ref(), &content, &state);
                // If the file was written in place meanwhile, the digest may not be that of what the model is shown.
                let is_steady = content.version()? == version;
                caller.record_input(&path, if is_steady { state.as_str() } else { UNKNOWN_STATE });
                result
            };
            read().map_err(|error| explain_path(locate, &path, error))
        })
        .await
    }

    /// The state that [`with_input`](Self::with_input) would record now.
    pub(in crate::tools) async fn state_of_path(&self, session: &Spec, path: &str) -> Option<String> {
        let path = path.to_owned();
        self.observe(session, move |locate| match open(locate, &path) {
            Ok((_, Content::File(file))) => known_state(&file).ok(),
            Ok((_, Content::Listing(names))) => Some(state_of_listing(&names)),
            Err(error) => Some(state_of_error(&error)),
        })
        .await
    }

    /// Runs a search from this path, and records its result as the state of the input `name`. So the call depends on
    /// files that do not exist yet too.
    pub(in crate::tools) async fn search(
        &self,
        cx: &ToolContext,
        name: String,
        path: String,
        search: impl FnOnce(&dyn SandboxFile) -> Result<String, BoxError> + Send + 'static,
    ) -> Result<String, BoxError> {
        let result = self.with_file(cx, path, search).await;
        cx.record_input(name, state_of_search(&result));
        result
    }

    /// The state that [`search`](Self::search) would record now.
    pub(in crate::tools) async fn repeat_search(
        &self,
        session: &Spec,
        path: String,
        search: impl FnOnce(&dyn SandboxFile) -> Result<String, BoxError> + Send + 'static,
    ) -> Option<String> {
        self.observe(session, move |locate| {
            let result = locate(&path).and_then(|target| search(target.as_ref()));
            Some(state_of_search(&result.map_err(|error| explain_path(locate, &path, error))))
        })
        .await
    }

    async fn observe(
        &self,
        session: &Spec,
        look: impl FnOnce(Locate<'_>) -> Option<String> + Send + 'static,
    ) -> Option<String> {
        let policy = self.policy(session);
        let sandbox = Arc::clone(&self.sandbox);
        let _thread = self.threads.acquire().await.ok()?;
        tokio::task::spawn_blocking(move || look(&|path| Ok(sandbox.locate(&policy, path)?))).await.ok()?
    }
}

impl Content {
    fn version(&self) -> std::io::Result<Option<Version>> {
        match self {
            Self::File(file) => Version::of(file).map(Some),
            Self::Listing(_) => Ok(None),
        }
    }
}

fn open(locate: Locate<'_>, path: &str) -> Result<(Box<dyn SandboxFile>, Content), BoxError> {
    let opened = locate(path).and_then(|target| {
        let content = match target.open() {
            Err(_) if target.is_dir() => {
                let mut names = target.list()?;
                names.sort();
                Content::Listing(names.into_iter().map(|name| name + "\n").collect())
            }
            file => Content::File(file?),
        };
        Ok((target, content))
    });
    opened.map_err(|error| explain_path(locate, path, error))
}

fn state_of_listing(names: &str) -> String {
    format!("directory {}", digest(names.as_bytes()))
}

fn state_of_error(error: &BoxError) -> String {
    format!("error {}", digest(error.to_string().as_bytes()))
}

fn state_of_search(result: &Result<String, BoxError>) -> String {
    result.as_ref().map_or_else(state_of_error, |text| digest(text.as_bytes()))
}
