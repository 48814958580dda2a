//! The `pdf` tool, which extracts the text of a PDF file.

mod document;
mod font;
mod page;
mod selection;
mod state;

use std::io::Read as _;
use std::path::PathBuf;
use std::time::Duration;

use lopdf::Document;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use self::page::TextExtractor;
use self::selection::Selection;
use crate::sandbox::run_piped;
use crate::tools::aliases;
use crate::tools::workspace::Workspace;
use crate::tools::workspace::inputs::UNKNOWN_STATE;
use crate::{Arguments, BoxError, Spec, Tool, ToolContext, ToolDefinition, async_trait};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TEXT_BYTES: usize = 50_000;
/// The memory limit of the helper process. The parser's stack counts even if unused, and may be half of this.
const HELPER_BYTES: u64 = 3 << 30;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A parsed file takes many times its size, so only a few are open at once in the whole process.
static OPEN_FILES: Semaphore = Semaphore::const_new(2);

/// `pdf {path, pages}`: the text of a PDF file, by page. It reads no images, so a scan has none.
#[derive(Debug)]
pub struct Pdf {
    workspace: Workspace,
    helper: Option<(PathBuf, Vec<String>)>,
}

#[derive(Deserialize, JsonSchema)]
struct Parameters {
    path: String,
    /// Such as 1-3,7
    #[schemars(with = "Option<String>")]
    pages: Option<Value>,
}

impl Pdf {
    /// Reads within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self { workspace, helper: None }
    }

    /// Parses each file in a new process of this program, which must call [`serve`](Self::serve) with the argument that
    /// follows these. Otherwise a file that is crafted against the parser could exhaust this process's memory.
    pub fn parse_in(
        self,
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { helper: Some((program.into(), arguments.into_iter().map(Into::into).collect())), ..self }
    }

    /// Runs in the helper process: permanently limits its memory, and returns the text of the PDF on stdin, for the
    /// caller to print.
    pub async fn serve(pages: &str) -> Result<String, BoxError> {
        let maximum = getrlimit(Resource::Data).maximum;
        let current = Some(HELPER_BYTES.min(maximum.unwrap_or(u64::MAX)));
        setrlimit(Resource::Data, Rlimit { current, maximum })?;
        let selection = Selection::parse(pages)?;
        let mut bytes = Vec::new();
        std::io::stdin().take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        let extract = move |document: &Document| text_of(document, &selection);
        document::parse_on_thread(bytes, OPEN_FILES.acquire().await?, extract).await
    }
}

#[async_trait]
impl Tool for Pdf {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("pdf", "Read the text of a PDF file, by page.")
            .alias("path", &["pdf"])
            .alias("path", aliases::FILE)
            .ignoring_blanks()
    }

    fn replay_safe(&self) -> bool {
        true
    }

    fn sandbox(&self) -> Option<String> {
        self.workspace.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { path, pages } = arguments.parse()?;
        let pages = match pages {
            Some(Value::String(text)) => text,
            other => other.as_ref().map(Value::to_string).unwrap_or_default(),
        };
        let selection = Selection::parse(&pages)?;
        let permit = OPEN_FILES.acquire().await?;
        let bytes = self.workspace.load(cx, path.clone(), MAX_FILE_BYTES).await?;
        let read = async {
            let Some((program, arguments)) = &self.helper else {
                let extract = move |document: &Document| text_of(document, &selection);
                return document::parse_on_thread(bytes, permit, extract).await;
            };
            let mut command = tokio::process::Command::new(program);
            command.args(arguments).arg(&pages).env_clear();
            Ok(String::from_utf8_lossy(&run_piped(command, &bytes).await?).trim_end().into())
        };
        let late = |_| {
            cx.record_input(&path, UNKNOWN_STATE);
            Err(format!("it could not be read within {READ_TIMEOUT:?}; ask for fewer pages").into())
        };
        let text = tokio::time::timeout(READ_TIMEOUT, read).await.unwrap_or_else(late);
        text.map_err(|error| format!("{path}: {error}").into())
    }

    async fn is_unchanged(&self, session: &Spec, path: &str, state: &str) -> Option<bool> {
        self.workspace.path_is_unchanged(session, path, state).await
    }
}

/// Gives whole pages while they fit. Only a page that is too long alone is cut.
fn text_of(document: &Document, selection: &Selection) -> Result<String, BoxError> {
    let pages = document::pages(document);
    let wanted = selection.among(pages.len())?;
    let mut extractor = TextExtractor::new(document);
    let mut text = String::new();
    if let Some(claimed) = document::claimed_pages(document).filter(|claimed| *claimed > pages.len()) {
        text += &format!("[This PDF is damaged: only {} of its {claimed} pages were found.]\n", pages.len());
    }
    for (done, &number) in wanted.iter().enumerate() {
        let page = extractor.read(pages[number - 1], MAX_TEXT_BYTES);
        if done > 0 && text.len() + page.len() > MAX_TEXT_BYTES {
            let rest = selection.starting_at(number, pages.len());
            return Ok(format!("{text}[For more, use pages=\"{rest}\".]"));
        }
        text += &format!("[Page {number} of {}]\n{page}\n\n", pages.len());
    }
    Ok(text.trim_end().into())
}
