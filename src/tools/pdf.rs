//! The text of a PDF file.

mod document;
mod font;
mod page;
mod selection;
mod state;

use std::time::Duration;

use lopdf::Document;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use self::page::Reader;
use self::selection::Selection;
use super::workspace::Workspace;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TEXT_BYTES: usize = 50_000;
const TIME_TO_READ: Duration = Duration::from_secs(60);

/// A parsed file takes many times its size, so only a few are open at once in the whole process.
static OPEN_FILES: Semaphore = Semaphore::const_new(2);

/// `pdf {path, pages}`: the text of a PDF file, by page. It reads no images, so a scan has none.
#[derive(Debug)]
pub struct Pdf(Workspace);

#[derive(Deserialize, JsonSchema)]
struct Parameters {
    #[serde(alias = "pdf")]
    path: String,
    /// Such as 1-3,7
    #[schemars(with = "Option<String>")]
    pages: Option<Value>,
}

impl Pdf {
    /// Reads within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

#[async_trait]
impl Tool for Pdf {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("pdf", "Read the text of a PDF file, by page.")
    }

    fn replay_safe(&self) -> bool {
        true
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { path, pages } = arguments.parse()?;
        let selection = match pages {
            Some(Value::String(text)) => Selection::parse(&text),
            other => Selection::parse(&other.as_ref().map(Value::to_string).unwrap_or_default()),
        }?;
        let turn = OPEN_FILES.acquire().await?;
        let bytes = self.0.load(cx, path.clone(), MAX_FILE_BYTES).await?;
        let read = document::read_apart(bytes, turn, move |document| text_of(document, &selection));
        let late =
            |_| Err(format!("it could not be read within {TIME_TO_READ:?}; ask for fewer pages").into());
        let text = tokio::time::timeout(TIME_TO_READ, read).await.unwrap_or_else(late);
        text.map_err(|error| format!("{path}: {error}").into())
    }
}

/// Gives whole pages while they fit. Only a page that is too long alone is cut.
fn text_of(document: &Document, selection: &Selection) -> Result<String, BoxError> {
    let pages = document::pages(document);
    let wanted = selection.among(pages.len())?;
    let (mut reader, mut text) = (Reader::new(document), String::new());
    if let Some(claimed) = document::claimed_pages(document).filter(|claimed| *claimed > pages.len()) {
        text += &format!("[This PDF is damaged: only {} of its {claimed} pages were found.]\n", pages.len());
    }
    for (done, &number) in wanted.iter().enumerate() {
        let page = reader.read(pages[number - 1], MAX_TEXT_BYTES);
        if done > 0 && text.len() + page.len() > MAX_TEXT_BYTES {
            let rest = selection.starting_at(number, pages.len());
            return Ok(format!("{text}[For more, use pages=\"{rest}\".]"));
        }
        text += &format!("[Page {number} of {}]\n{page}\n\n", pages.len());
    }
    Ok(text.trim_end().into())
}
